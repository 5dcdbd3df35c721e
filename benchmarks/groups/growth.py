"""What sorting costs, and how time and memory grow with the input."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, at_most, number
from benchmarks.workloads.table import Order, table

_ORDERS: tuple[Order, ...] = ("presorted", "shuffled")
_MANY_IDS = 100


def sorting(bench: Bench) -> Iterator[Result]:
    yield _sorting_at(bench, bench.sizes.table)


def scaling(bench: Bench) -> Iterator[Result]:
    few, many = bench.sizes.scale_from, bench.sizes.scale_to
    for order in _ORDERS:
        title = f"`table` {order}, {many:,} rows"
        before = bench.product(table(few, order))
        with bench.large_dataset(table(many, order)) as path:
            after = bench.product(table(many, order))
            yield Result(
                f"{title}: time against {few:,}",
                f"{number(after.seconds)} s against {number(before.seconds)} s",
                after.seconds / before.seconds,
                at_most(11, 9),
            )
            peak = after.peak_bytes / 1e9
            yield Result(
                f"{title}: peak memory against {few:,}",
                f"{number(peak)} GB against {number(before.peak_bytes / 1e9)} GB",
                after.peak_bytes / before.peak_bytes,
                at_most(1.3, 1.1),
            )
            yield Result(f"{title}: peak memory", "", peak, at_most(2.5), " GB")
            one, several = bench.probe("lookup", path=path, rows=many, counts=[1, _MANY_IDS])
            yield Result(
                f"{title}: `lookup` of one id",
                f"{_MANY_IDS} random ids in one call take {number(several * 1e3)} ms",
                one * 1e3,
                unit=" ms",
            )
    yield _sorting_at(bench, many)


def _sorting_at(bench: Bench, rows: int) -> Result:
    presorted, shuffled = (bench.product(table(rows, order)).seconds for order in _ORDERS)
    return Result(
        f"`table`, {rows:,} rows with `order_by`: time shuffled against presorted",
        f"{number(shuffled)} s against {number(presorted)} s",
        shuffled / presorted,
        at_most(2, 1.4),
    )
