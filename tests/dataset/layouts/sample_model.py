"""The rules of samples as plain loops over rows, and random jobs to hold against them."""

import itertools
import math
from fractions import Fraction

from tests.support import write_csv

FRACTIONS = {"train": "0.5", "eval": "0.3", "test": "0.2"}
STARTS = {"eval": 30, "test": 18}  # not in the order of time
BLANK = {"x": 0, "v": [0, 0], "text": b"", "on": False, "gappy": 0}


def random_job(random, folder, fills=False):
    """A job, and the rows of its input. With `fills`, the column `gappy` has holes."""
    rows = [
        {"key": key, "time": time, "x": random.randint(-99, 99)}
        for key in random.sample("abcd", random.randint(1, 4))
        for time in range(random.randint(0, 5), random.randint(6, 45))
        if random.random() < 0.9
    ]
    rows += [{"key": "e", "time": time, "x": time} for time in range(3)]  # train is never empty
    random.choice([random.shuffle, lambda each: each.sort(key=lambda row: row["time"]), len])(rows)
    first_id = random.choice([0, 2**40])
    for number, row in enumerate(rows):
        row |= {"id": first_id + number, "v": [number, -number], "on": number % 3 == 0}
        row["text"] = random.choice(["a", "bcd", "é" * 70]).encode()
        row["gappy"] = None if fills and number and random.random() < 0.2 else number + 0.5
    columns = {name: [row[name] for row in rows] for name in ("key", "time", "x", "on", "gappy")}
    columns |= {f"v{n}": [row["v"][n] for row in rows] for n in (0, 1)}
    columns["text"] = [row["text"].decode() for row in rows]
    job = {
        "input": write_csv(folder / "in.csv", columns),
        "features": {
            "x": {"dtype": "int64", "fill": 0},
            "v": {"from": ["v0", "v1"], "fill": 0},
            "text": {"dtype": "string"},
            "on": {"dtype": "bool", "fill": False},
            "gappy": {"fill": random.choice(["mean", "previous"])} if fills else {"fill": 0},
        },
        "ids": {"start": first_id},
        "sequence": {
            "series_by": "key",
            "order_by": "time",
            "max_gap": random.choice([None, 1, 2]),
            **random.choice([{"irregular": True}, {"every": 1}]),
        },
        "split": random.choice(
            [
                None,
                {"by": "time", "fractions": FRACTIONS, "per_series": True},
                {"by": "time", "starts": STARTS},
            ]
        ),
        "targets": {
            f"y{n}": {
                "feature": random.choice(["x", "text", "gappy"]),
                "shift": random.randint(0, 3),
            }
            for n in range(random.randint(fills, 2))
        },
        "samples": random_cut(random) | {"across_series": random.random() < 0.25},
        "output": {
            "path": folder / "out",
            "shard_mb": random.choice([0.0006, 0.002, 32]),
            "compression": random.choice(["none", "gzip"]),
        },
    }
    return job, rows


def random_cut(random):
    return {
        "context": random.choice([1, 2, 3, 5, 20]),
        "horizon": random.randint(0, 3),
        "shift": random.choice([0, 1, 1, 4]),
        "stride": random.randint(1, 3),
        "edges": random.choice(["drop", "pad", "repeat"]),
        "future": random.sample(sorted(BLANK), random.randint(1, 3)),
    }


def model_series(job, rows):
    """Each series as a list of rows through all splits, with what was inserted and made up."""
    sequence, all_series = job["sequence"], []
    made_up = {"text", *["gappy"] * (job["features"]["gappy"]["fill"] != 0)}
    inserted = BLANK | {"id": -1, "made_up": made_up}
    ordered = sorted(rows, key=lambda row: (row["key"], row["time"]))
    for series_id, (_, group) in enumerate(itertools.groupby(ordered, lambda row: row["key"])):
        pieces = []
        for row in group:
            step = row["time"] - pieces[-1][-1]["time"] if pieces else math.inf
            if not pieces or step > (sequence["max_gap"] or math.inf):
                pieces.append([])
            elif "every" in sequence:
                skipped = range(row["time"] - step + 1, row["time"])
                pieces[-1] += [inserted | {"time": time} for time in skipped]
            pieces[-1].append(dict(row))
        whole = list(itertools.chain(*pieces))
        for rank, row in enumerate(whole):
            row |= {"series_id": series_id, "split": _split_of(job, row, rank, len(whole))}
        all_series += pieces
    for series in all_series:
        for rank, row in enumerate(series):
            _add_targets(
                job, row, [each for each in series[rank:] if each["split"] == row["split"]]
            )
    return all_series


def _split_of(job, row, rank, length):
    if not job["split"]:
        return "train"
    if "starts" in job["split"]:
        return "eval" if row["time"] >= 30 else "test" if row["time"] >= 18 else "train"
    cuts = [math.floor(length * Fraction(share)) for share in ("0.5", "0.8")]
    return list(FRACTIONS)[sum(rank >= cut for cut in cuts)]


def _add_targets(job, row, rest):
    row["valid"] = row["id"] >= 0
    for name, target in job["targets"].items():
        later = rest[target["shift"] :]
        row[name] = (later[0] if later else BLANK)[target["feature"]]
        row["valid"] &= bool(later) and is_label(later[0], [target["feature"]])


def is_label(row, names):
    return all(row[name] is not None and name not in row.get("made_up", ()) for name in names)


def model_samples(job, all_series, split, cut):
    horizon, lag = cut["horizon"], cut["shift"] if cut["horizon"] else 0
    is_across, visible = job["samples"]["across_series"], []
    for series in all_series:
        own = [rank for rank, row in enumerate(series) if row["split"] == split]
        if own:
            seen = series[0 if horizon and not is_across else own[0] : own[-1] + 1]
            visible.append([row | {"reset": row is seen[0]} for row in seen])
    samples = []
    for rows in [list(itertools.chain(*visible))] if is_across else visible:
        kept = []
        for p in (p for p, row in enumerate(rows) if row["split"] == split):
            context = range(p - lag - cut["context"] + 1, p - lag + 1)
            future = range(p, p + horizon)
            if cut["edges"] == "drop" and not all(0 <= n < len(rows) for n in (*context, *future)):
                continue
            if cut["edges"] == "repeat" and context[-1] < 0:
                continue
            kept.append(
                model_sample(job, rows, context, future, cut) | {"series_id": rows[p]["series_id"]}
            )
        samples += kept[:: cut["stride"]]
    return samples


def model_sample(job, rows, context, future, cut):
    padding = BLANK | {name: BLANK[each["feature"]] for name, each in job["targets"].items()}

    def cell(n):
        if 0 <= n < len(rows):
            return rows[n]
        nearest = rows[0 if n < 0 else -1] if cut["edges"] == "repeat" else padding
        return nearest | {"id": -1, "valid": False, "reset": False, "made_up": BLANK}

    sample = {name: [cell(n)[name] for n in context] for name in (*padding, "valid", "reset")}
    sample["example_id"] = [cell(n)["id"] for n in context]
    if future:
        sample |= {f"future_{name}": [cell(n)[name] for n in future] for name in cut["future"]}
        sample["future_example_id"] = [cell(n)["id"] for n in future]
        sample["future_valid"] = [is_label(cell(n), cut["future"]) for n in future]
    return sample
