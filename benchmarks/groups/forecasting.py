"""The `forecast` job against DuckDB and Polars, and the size of its dataset."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.results import Result, at_most, marginal, number
from benchmarks.workloads.forecast import VALUE_BYTES, Format, forecast

_PEERS = {"DuckDB": "duckdb_forecast", "Polars": "polars_forecast"}


def against_peers(bench: Bench, format: Format) -> Iterator[Result]:
    small, large = forecast(bench.sizes.small, format), forecast(bench.sizes.forecast, format)
    peers = {
        label: partial(bench.peer, name, environment="frames") for label, name in _PEERS.items()
    }
    tools = [partial(bench.product), *peers.values()]
    bench.take_turns(*(partial(tool, workload) for workload in (small, large) for tool in tools))
    title, extra = f"`forecast` from {format}, {large.rows:,} rows", large.rows - small.rows
    whole = bench.product(large)
    ours = marginal(extra, whole.seconds, bench.product(small).seconds)
    for label, peer in peers.items():
        theirs = marginal(extra, peer(large).seconds, peer(small).seconds)
        yield Result(
            f"{title}: marginal time against {label}",
            f"{number(extra / ours)} s against {number(extra / theirs)} s; whole time "
            f"{number(whole.seconds)} s against {number(peer(large).seconds)} s",
            theirs / ours,
            at_most(1.25 if format == "csv" else 2, 1) if label == "DuckDB" else None,
        )
    peaks = (f"{label} {number(peer(large).peak_bytes / 1e9)} GB" for label, peer in peers.items())
    yield Result(
        f"{title}: peak memory", ", ".join(peaks), whole.peak_bytes / 1e9, at_most(1.4), " GB"
    )


def size_on_disk(bench: Bench) -> Iterator[Result]:
    workload = forecast(bench.sizes.forecast, "parquet")
    with bench.large_dataset(workload) as folder:
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    values = workload.rows * VALUE_BYTES
    yield Result(
        f"`forecast`, {workload.rows:,} rows: the whole dataset against its values",
        f"{number(size / 1e6)} MB against {number(values / 1e6)} MB",
        size / values,
        at_most(1.1),
    )
