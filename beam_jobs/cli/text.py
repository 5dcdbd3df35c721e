"""Lines and tables for a terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len

from beam_jobs.dataset.manifest import Feature
from beam_jobs.tools.wording import describe_feature, printable


def table(rows: Sequence[Sequence[str]], align: str, indent: str = "  ") -> list[str]:
    """Lines with the cells in columns. `align` has a `<` or a `>` for each column.

    >>> table([("a", "1"), ("bcd", "234")], "<>", indent="")
    ['a      1', 'bcd  234']
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, side: str, width: int) -> str:
        room = " " * (width - cell_len(cell))
        return cell + room if side == "<" else room + cell

    return [(indent + "  ".join(map(padded, row, align, widths))).rstrip() for row in cells]


def feature_table(element: Mapping[str, Feature]) -> list[str]:
    """Every tensor of a loaded row, window or sample."""
    rows = [(n, f.dtype, str(list(f.shape)), describe_feature(f)) for n, f in element.items()]
    return table([("feature", "dtype", "shape", ""), *rows], "<<<<")


def split_table(splits: Sequence[Mapping[str, str]]) -> list[str]:
    """Each has its cells by their headings."""
    rows = [list(splits[0]), *(list(cells.values()) for cells in splits)]
    return table(rows, "<" + ">" * (len(rows[0]) - 1))


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stdout.flush()  # so that they come last where both streams go to one file
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
