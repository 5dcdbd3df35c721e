"""Values as text for a terminal."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def printable(text: str) -> str:
    """Escapes control characters, so that users' data cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def byte_size(count: float) -> str:
    """
    >>> byte_size(999), byte_size(1_260_000)
    ('999 B', '1.3 MB')
    """
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.95 or unit == "TB":
            break
        count /= 1000
    return f"{count:.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stdout.flush()  # so that they come last where both streams go to one file
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
