"""Random jobs on random tables, against the data model written out as plain loops."""

import gzip
import itertools
import math
import struct
import tempfile
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.example.example_pb2 import Example

import beam_jobs
from beam_jobs.dataset.read.verification import verify
from tests.pipeline.direct import Direct
from tests.support import write_csv

FRACTIONS = {"eval": "0.3", "train": "0.6", "test": "0.1"}
SPLITS = [None, "path", "fractions", "starts"]


@st.composite
def cases(draw):
    names = draw(st.sampled_from([["a"], ["b", "a", "B", "10"], ["10", "9", "-1.5"]]))
    row = st.fixed_dictionaries(
        {
            "key": st.sampled_from(names),
            "time": st.integers(0, 15),
            "flag": st.sampled_from([0, 0, 0, 1]),
            "x": st.sampled_from([*range(1, 12), -300, "bad"]),
        }
    )
    files = draw(st.lists(st.lists(row, min_size=3, max_size=25), min_size=2, max_size=3))
    sequence = dict(
        draw(
            st.sampled_from(
                [{}, {"series_by": "key"}, {"series_per_file": True}, {"starts_when": "flag"}]
            )
        )
    )
    split = draw(st.sampled_from(SPLITS))
    if split == "starts" or draw(st.booleans()):
        sequence |= {"order_by": "time", "max_gap": draw(st.sampled_from([None, 1, 3]))}
    job = {
        "sequence": sequence | {"irregular": True},
        "ids": {"start": draw(st.sampled_from([0, 2**40]))},
    }
    shifts = draw(st.lists(st.integers(0, 4), max_size=2))
    job["targets"] = {f"y{n}": {"feature": "x", "shift": s} for n, s in enumerate(shifts)}
    if draw(st.integers(0, 3)):
        end, depth = draw(st.sampled_from(["pad", "drop", "wrap"])), draw(st.integers(1, 4))
        aligned = draw(st.booleans())
        job["windows"] = {
            "batch_size": draw(st.integers(1, 4)),
            "time_depth": depth,
            "inter_cursor_space": draw(st.none() | st.integers(depth if aligned else 1, 12)),
            "end": end,
            "count": draw(st.none() | st.integers(1, 12)) if end == "wrap" else None,
            "align_series": aligned,
        }
    elif draw(st.booleans()):
        job["shuffle"] = {"seed": 1}
    return files, split, job, draw(st.sampled_from(["none", "gzip"]))


def model_streams(files, split, job):
    """For each split, its series as lists of rows."""
    sequence, rows, episode = job["sequence"], [], 0
    for number, file in enumerate(files):
        for place, row in enumerate(file, 1):
            episode += row["flag"]
            rows.append(row | {"id": job["ids"]["start"] + len(rows), "at": (number, place)})
            rows[-1]["series"] = 0
            if sequence.get("series_per_file") or sequence.get("starts_when"):
                rows[-1]["series"] = episode if sequence.get("starts_when") else number
    rows = [row for row in rows if row["x"] != "bad"]
    is_numeric = not any(row["key"].isalpha() for row in rows)
    for row in rows:
        if sequence.get("series_by"):
            row["series"] = float(row["key"]) if is_numeric else row["key"].encode()
        row["split"] = "eval" if split == "path" and row["at"][0] == len(files) - 1 else "train"
    by_time = "order_by" in sequence
    rows.sort(key=lambda r: (r["split"], r["series"], r["time"] * by_time, r["id"]))
    streams = {"train": [], "eval": [], "test": []}
    for _, group in itertools.groupby(rows, key=lambda r: (r["split"], r["series"])):
        series, last = list(group), None
        for rank, row in enumerate(series):
            if split == "fractions":
                cuts = [math.floor(len(series) * Fraction(share)) for share in ("0.6", "0.9")]
                row["split"] = ["train", "eval", "test"][sum(rank >= cut for cut in cuts)]
            if split == "starts":
                row["split"] = (
                    "eval" if row["time"] >= 12 else "test" if row["time"] >= 9 else "train"
                )
            gap = sequence.get("max_gap") or math.inf
            if not last or last["split"] != row["split"] or row["time"] - last["time"] > gap:
                streams[row["split"]].append([])
            streams[row["split"]][-1].append(last := row)
    return streams


def model_records(all_series, job):
    windows = job.get("windows") or {}
    unit = windows["time_depth"] if windows.get("align_series") else 1
    blank = {"example_id": -1, "x": 0, "reset": 0, "valid": 0} | dict.fromkeys(job["targets"], 0)
    stream = []
    for series in all_series:
        for rank, row in enumerate(series):
            later = {n: series[rank + t["shift"] :] for n, t in job["targets"].items()}
            cell = {"example_id": row["id"], "x": row["x"], "reset": int(rank == 0)}
            cell |= {name: rest[0]["x"] if rest else 0 for name, rest in later.items()}
            stream.append(cell | {"valid": int(all(later.values()))})
        stream += [blank] * (-len(series) % unit)
    if not windows:
        unwanted = {"reset"} if job["targets"] else {"reset", "valid"}
        return [{k: [v] for k, v in cell.items() if k not in unwanted} for cell in stream]

    n, b, t, end = len(stream), windows["batch_size"], windows["time_depth"], windows["end"]
    given, rounded = windows["inter_cursor_space"], math.floor if end == "drop" else math.ceil
    s = rounded((given or rounded(n / b)) / unit) * unit
    m = (n - (b - 1) * s if given else s) if end == "drop" else min(n, max(s, n - (b - 1) * s))
    records = []
    for k in range((windows["count"] or rounded(m / t)) if n else 0):
        cells = []
        for step, lane in itertools.product(range(k * t, k * t + t), range(b)):
            position = lane * s + step
            is_padding = end == "pad" and (step >= m or position >= n)
            cell = blank if is_padding else stream[position % n]
            cells.append(cell | {"reset": 1} if step == 0 and cell is not blank else cell)
        records.append({name: [cell[name] for cell in cells] for name in blank} | {"window": [k]})
    return records


def stored_records(folder, split):
    for shard in split.shards:
        data = (folder / shard.path).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b\x08") else data
        while data:
            (length,) = struct.unpack_from("<Q", data)
            features = Example.FromString(data[12 : 12 + length]).features.feature
            yield {name: list(value.int64_list.value) for name, value in features.items()}
            data = data[16 + length :]


@settings(max_examples=120)
@given(cases())
def test_the_stages_follow_the_data_model(case):
    files, split, rules, compression = case
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        paths = [
            write_csv(folder / f"{n}.csv", {key: [row[key] for row in file] for key in file[0]})
            for n, file in enumerate(files)
        ]
        job = rules | {
            "input": {
                "path": {"eval": paths[-1], "train": paths[:-1]} if split == "path" else paths
            },
            "features": {"x": {"dtype": "int64"}},
            "bad_rows": {"max": 100},
            "output": {"path": folder / "out", "shard_mb": 0.001, "compression": compression},
            "split": {
                "fractions": {"by": "time", "fractions": FRACTIONS, "per_series": True},
                "starts": {"by": "time", "starts": {"eval": 12, "test": 9}},
            }.get(split),
        }
        streams = model_streams(files, split, rules)
        expected = {name: model_records(series, rules) for name, series in streams.items()}
        if not expected["train"]:
            with pytest.raises(beam_jobs.DataError):
                Direct(job).write()
            return
        manifest = Direct(job, allow_empty=True).write()

        verify(str(folder / "out"))
        for name, info in manifest.splits.items():
            found = list(stored_records(folder / "out", info))
            if "shuffle" in rules:
                for records in (found, expected[name]):
                    records.sort(key=lambda record: record["example_id"])
            assert found == expected[name]
            rows = {row["id"]: row for series in streams[name] for row in series}
            ids = sorted({i for record in found for i in record["example_id"]} - {-1})
            assert (info.rows, info.dropped) == (len(rows), len(rows) - len(ids))
            looked_up = beam_jobs.lookup(folder / "out", ids)
            assert [(e["split"], e["file"], e["row"], e["features"]["x"]) for e in looked_up] == [
                (name, str(paths[rows[i]["at"][0]]), rows[i]["at"][1], rows[i]["x"]) for i in ids
            ]
