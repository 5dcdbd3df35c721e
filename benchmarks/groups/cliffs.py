"""Ten times the columns, or ten times the distinct values, against the whole time of a job."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, at_most, number
from benchmarks.workloads.vocabulary import vocabulary
from benchmarks.workloads.wide import Kind, wide, wide_series
from benchmarks.workloads.workload import Workload

_COLUMNS = 100
_KINDS: dict[Kind, str] = {"numbers": "scaled", "strings": "one-hot"}
_SERIES_ROWS = 200
_TOP_K = 100


def wide_tables(bench: Bench) -> Iterator[Result]:
    for kind, word in _KINDS.items():
        few, many = (wide(bench.sizes.small, kind, n) for n in (_COLUMNS, 10 * _COLUMNS))
        yield _ratio(bench, f"{10 * _COLUMNS:,} {word} columns against {_COLUMNS}", few, many)
    few, many = (wide_series(_SERIES_ROWS, n) for n in (2 * _COLUMNS, 20 * _COLUMNS))
    title = f"{20 * _COLUMNS:,} columns on a grid, scaled by series, against {2 * _COLUMNS}"
    yield _ratio(bench, title, few, many, 2.5)


def vocabularies(bench: Bench) -> Iterator[Result]:
    values = bench.sizes.vocabulary
    title = f"A vocabulary of {values:,} values against {values // 10:,}"
    yield _ratio(bench, title, vocabulary(values // 10), vocabulary(values), 3.5)
    usage = bench.product(vocabulary(10 * values, _TOP_K))
    yield Result(
        f"{10 * values:,} distinct values with `top_k: {_TOP_K}`: peak memory",
        f"{number(usage.seconds)} s",
        usage.peak_bytes / 1e9,
        at_most(2.5),
        unit=" GB",
    )


def _ratio(bench: Bench, title: str, small: Workload, large: Workload, most: float = 2) -> Result:
    bench.take_turns(lambda: bench.product(small), lambda: bench.product(large))
    less, more = bench.product(small).seconds, bench.product(large).seconds
    figures = f"{number(more)} s against {number(less)} s"
    return Result(f"{title}: whole time", figures, more / less, at_most(most))
