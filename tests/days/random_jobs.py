"""Random jobs over a few days of rows, with keys that come and go."""

import datetime

import numpy as np

from tests.support import write_csv

START = datetime.datetime(2026, 3, 26)  # Berlin's clocks change three days later
STEP = datetime.timedelta(days=1)
STEPS_PER_DAY, DAYS = 5, 4
COLUMNS = ("shop", "time", "units", "price", "kind")


def random_job(random, folder):
    """A job without input or output, and the rows of each day."""
    mode = random.choice(["every", "every", "aggregate", "aggregate", "irregular", "max_gap"])
    features = {
        "units": {"fill": 0},
        "price": {"fill": random.choice(["previous", "mean"]), "flag_missing": True},
        "kind": {"encode": "index", "fill": "previous"},
        "shop": {"dtype": "string"},
        "weekday": {"from": "time", "calendar": "weekday"},
    }
    features["price"] |= random.choice([{}, {"scale": "z_score", "scale_by": "series"}])
    sequence = {"series_by": ["shop"], "order_by": ["time"]}
    sequence |= {"irregular": {"irregular": True}, "max_gap": {"max_gap": "2d"}}.get(mode, {})
    if mode in ("every", "aggregate"):
        sequence |= {"every": "1d"} | random.choice([{}, {"until": "end"}, {"max_gap": "3d"}])
    if mode == "aggregate":
        features["units"] = {"aggregate": random.choice(["sum", "count"])}
        features["price"]["aggregate"] = random.choice(["mean", "last"])
        features["kind"]["aggregate"] = "first"
    options = random.choice([{}, {"timezone": "Europe/Berlin"}])
    if random.random() < 0.5:
        offers = {"shop": list("aab9"), "since": [START + n * STEP for n in (0, 7, 3, 0)]}
        path = write_csv(folder / "offers.csv", offers | {"rebate": [1, None, 3, 4]})
        options["join"] = [{"path": path, "by": ["shop"], "as_of": "since"}]
        features["rebate"] = {"fill": "previous"}
    samples = {
        "context": random.randint(1, 7),
        "horizon": random.randint(0, 3),
        "shift": random.choice([0, 1, 1, 2]),
        "stride": random.choice([1, 1, 2]),
        "edges": random.choice(["drop", "pad", "repeat"]),
        "known": ["weekday"],
    }
    job = {"input": options, "features": features, "sequence": sequence, "samples": samples}
    if random.random() < 0.5:
        job["split"] = {"by": "time", "starts": {"eval": str(START + random.randint(3, 14) * STEP)}}
    if random.random() < 0.3:
        job["targets"] = {"next": {"feature": "price", "shift": random.randint(1, 3)}}
    job["output"] = {"shard_mb": random.choice([0.0004, 32])}
    return job, [_random_day(random, day, mode) for day in range(DAYS)]


def _random_day(random, day, mode):
    if day and random.random() < 0.2:
        return []
    # Keys that are numbers sort otherwise than text, so the order of the stream changes too.
    shops = random.sample(["a", "b", "c", "9", "10"], random.randint(1, 3))
    shops = shops if day else sorted({"a", *shops})  # so that the join matches
    rows = [
        {
            "shop": shop,
            "time": START + (day * STEPS_PER_DAY + step) * STEP + hours * STEP / 24,
            "units": random.randint(0, 9),
            "price": random.choice([None, 1.5, 4.0, 9.25]) if step else 2.0,
            "kind": random.choice([None, "x", "y", "z"]) if step else "x",
        }
        for shop in shops
        for step in range(STEPS_PER_DAY)
        if random.random() < 0.6 or (day, step) == (0, 0)
        for hours in (random.choices([5, 9], k=2) if mode in ("aggregate", "irregular") else [0])
    ]
    random.shuffle(rows)
    return rows


def as_columns(rows):
    return {name: [row[name] for row in rows] for name in COLUMNS}


def entries(data, batch):
    """The samples of a batch as plain values, each with its key in place of its `series_id`."""
    columns = {name: np.asarray(values).tolist() for name, values in batch.items()}
    columns["series_id"] = data.series_keys(batch["series_id"])
    return [dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)]
