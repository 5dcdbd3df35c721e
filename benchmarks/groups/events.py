"""Events to daily sums with a join, beside DuckDB, and memory at ten times the events."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.results import Result, at_most, marginal, number
from benchmarks.workloads.events import events, items


def against_duckdb(bench: Bench) -> Iterator[Result]:
    items().input_file(bench.data)
    small, large = events(bench.sizes.small), events(bench.sizes.events)
    tools = bench.product, partial(bench.peer, "duckdb_events", environment="frames")
    bench.take_turns(*(partial(tool, workload) for workload in (small, large) for tool in tools))
    extra = large.rows - small.rows
    ours, theirs = (marginal(extra, tool(large).seconds, tool(small).seconds) for tool in tools)
    whole, peer = (tool(large) for tool in tools)
    title = f"`events`, {large.rows:,} rows"
    yield Result(
        f"{title}: marginal time against DuckDB",
        f"{number(extra / ours)} s against {number(extra / theirs)} s; whole time "
        f"{number(whole.seconds)} s against {number(peer.seconds)} s",
        theirs / ours,
        at_most(2, 1),
    )
    tenth = bench.product(events(large.rows // 10))
    yield Result(
        f"{title}: peak memory against a tenth of the events",
        f"{number(whole.peak_bytes / 1e9)} GB against {number(tenth.peak_bytes / 1e9)} GB; DuckDB "
        f"takes {number(peer.peak_bytes / 1e9)} GB",
        whole.peak_bytes / tenth.peak_bytes,
        at_most(1.3),
    )
