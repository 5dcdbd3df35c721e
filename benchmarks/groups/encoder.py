"""The positional encoder against a loop over characters."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, at_least, number


def against_loop(bench: Bench) -> Iterator[Result]:
    rows, loop_rows = bench.sizes.encoder_batch, bench.sizes.loop_batch
    rates = bench.probe(
        "encoding", rows=rows, loop_rows=loop_rows, seconds=bench.sizes.probe_seconds
    )
    for clock, unit in (("wall", "second"), ("cpu", "CPU-second")):
        ours, theirs = rates["vectorised"][clock], rates["loop"][clock]
        yield Result(
            f"Positional encoder against a per-character loop, rows per {unit}",
            f"{number(ours)} against {number(theirs)} (batches of {rows:,} and {loop_rows:,})",
            ours / theirs,
            at_least(300, 1000),
        )
    batched, single = rates["batched_map"]["wall"], rates["map"]["wall"]
    yield Result(
        "`positional` in a `map`: batched against unbatched, strings per second",
        f"{number(batched)} against {number(single)}",
        batched / single,
    )
