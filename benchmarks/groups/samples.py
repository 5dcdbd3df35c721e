"""Shuffled samples of `series` from `open`, against tools that hold the series in memory."""

from collections.abc import Iterator

import beam_jobs
from benchmarks.baselines.sample_readers import READERS
from benchmarks.bench import Bench
from benchmarks.results import Result, at_least, at_most, number
from benchmarks.workloads.series import ROW_BYTES, series

_TARGETS = {"a bare NumPy gather": at_least(0.25, 0.5), "a `torch` Dataset": at_least(3)}
_SHARDS = 1000


def against_memory(bench: Bench) -> Iterator[Result]:
    rows = bench.sizes.series
    path, source = bench.dataset(series(rows)), str(series(rows).input_file(bench.data))
    ours = _read(bench, path)
    for reader in READERS:
        seconds = bench.sizes.probe_seconds
        theirs = bench.peer_probe("samples", reader=reader, path=source, seconds=seconds)
        yield Result(
            f"`series`: `open` against {reader}",
            f"{number(ours['rate'])} against {number(theirs['rate'])} samples per CPU-second; "
            f"first batch {number(ours['first_batch'])} against {number(theirs['first_batch'])} s; "
            f"{_megabytes(ours)} against {_megabytes(theirs)} beyond the data",
            ours["rate"] / theirs["rate"],
            _TARGETS.get(reader),
        )
    size = sum(shard.bytes for shard in beam_jobs.describe(path).split("train").shards)
    title = "`series`: the shards against the raw floats"
    yield Result(title, f"{size:,} bytes", size / rows / ROW_BYTES, at_most(1.3))

    with bench.large_dataset(series(rows, _SHARDS)) as path:
        count, many = len(beam_jobs.describe(path).split("train").shards), _read(bench, path)
    yield Result(
        f"`series`: the rate with {count:,} shards against the usual",
        f"{number(many['rate'])} samples per CPU-second; "
        f"first batch {number(many['first_batch'])} s",
        many["rate"] / ours["rate"],
        at_least(0.5),
    )
    with bench.large_dataset(series(10 * rows)) as path:
        large = _read(bench, path)
    yield Result(
        f"`series`: the reader's own memory at {10 * rows:,} rows against {rows:,}",
        f"{_megabytes(large)} against {_megabytes(ours)}; {number(large['rate'])} samples per "
        "CPU-second",
        large["memory"] / ours["memory"],
        at_most(1.5),
    )
    title = f"`series`: first batch of {10 * rows:,} rows, imports included"
    yield Result(title, "", large["first_batch"], at_most(1), unit=" s")


def _read(bench: Bench, path: str) -> dict[str, float]:
    return bench.probe("samples", reader="open", path=path, seconds=bench.sizes.probe_seconds)


def _megabytes(measured: dict[str, float]) -> str:
    return f"{number(measured['memory'] / 1e6)} MB"
