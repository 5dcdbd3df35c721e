"""Lines, tables and the layouts' figures for a terminal."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from rich.cells import cell_len

from beam_jobs.dataset.layouts import figures
from beam_jobs.dataset.manifest import Feature
from beam_jobs.tools.wording import byte_size, describe_feature, printable, shortened

_GAP = "..."
_ROWS_AT_EACH_END = 4
_FEATURES_SHOWN = 6
_VALUES_IN_A_CELL = 3
_CELL_WIDTH = 32
_CHARACTERS_SHOWN = 400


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
    """The lines of a table of splits, each of which is given as its cells by their headings."""
    rows = [list(splits[0]), *(list(cells.values()) for cells in splits)]
    return table(rows, "<" + ">" * (len(rows[0]) - 1))


def figure_lines(drawn: Iterable[figures.Figure], most_steps: int = 64) -> Iterator[str]:
    """The lines that draw the figures, with an empty line after each but a heading.

    `most_steps` limits the height of a window.
    """
    for figure in drawn:
        match figure:
            case figures.Heading(text):
                yield text
                continue
            case figures.Note(text):
                yield f"  {text}"
            case figures.CellGrid(numbers, reset, valid):
                yield from grid(numbers, reset, valid, most_steps)
            case figures.Texts(_, pieces):
                yield from _texts({label: shortened(piece) for label, piece in pieces.items()})
            case figures.Timeline():
                yield from _timeline(figure)
        yield ""


def grid(numbers: np.ndarray, reset: np.ndarray, valid: np.ndarray, most_steps: int) -> list[str]:
    """The lines that draw a window, steps down and lanes across. A large one loses its middle.

    All three arrays are `[T, B]`, and a negative number is padding.
    """
    depth, lanes = numbers.shape
    width = max(len(str(numbers.max())), len(f"b{lanes - 1}")) + 4
    fitting = max((shutil.get_terminal_size((100, 24)).columns - 12) // width, 4)
    shown = _ends(lanes, fitting)

    def cell(step: int | None, lane: int | None) -> str:
        if step is None or lane is None:
            return f"{_GAP} "
        if numbers[step, lane] < 0:
            return ". "
        return f"{'*' * int(reset[step, lane])}{numbers[step, lane]}{'! '[int(valid[step, lane])]}"

    rows = [["", *(f"{_GAP} " if lane is None else f"b{lane} " for lane in shown)]]
    for step in _ends(depth, most_steps):
        rows.append([_GAP if step is None else f"t{step}", *(cell(step, lane) for lane in shown)])
    return table(rows, "<" + ">" * len(shown))


def _ends(count: int, most: int) -> list[int | None]:
    """
    >>> _ends(100, most=6)
    [0, 1, 2, None, 98, 99]
    """
    if count <= most:
        return list(range(count))
    last = most // 3
    return [*range(most - last - 1), None, *range(count - last, count)]


def _texts(pieces: Mapping[str, figures.Marked]) -> Iterator[str]:
    rows = [
        (label, repr("".join(f"⟦{part}⟧" if has_loss else part for part, has_loss in parts)))
        for label, parts in pieces.items()
    ]
    yield from table(rows, "<<")
    if any(has_loss for parts in pieces.values() for _, has_loss in parts):
        yield "  What has loss stands between ⟦ and ⟧."


def _timeline(timeline: figures.Timeline) -> Iterator[str]:
    """The lines of a table of the rows at both ends of each span."""
    spans = timeline.spans
    names = list(spans[0].values)[:_FEATURES_SHOWN]
    has_times = spans[0].times is not None
    rows = [["", "time" if has_times else "", "example_id", *names]]
    for span in spans:
        count = len(span.ids)
        labels = [""] * count if has_times else list(map(str, range(count)))
        if span.times is not None:
            known = np.concatenate(
                [each.times for each in (span, *spans) if each.times is not None]
            )
            labels = figures.time_texts(known)  # together, so that all have as many digits
        ends = [*range(_ROWS_AT_EACH_END), None, *range(count - _ROWS_AT_EACH_END, count)]
        for row in ends if count > len(ends) else range(count):
            if row is None:
                rows.append(["", _GAP, *[""] * (len(names) + 1)])
                continue
            mark = "." if span.ids[row] < 0 else f"{span.ids[row]}{'' if span.valid[row] else '!'}"
            cells = (_cell(span.values[name][row]) if name in span.values else "" for name in names)
            rows.append(["" if row else span.name, labels[row], mark, *cells])
    yield from table(rows, "<>" + ">" * (len(names) + 1))
    hidden = timeline.hidden + len(spans[0].values) - len(names)
    more = f"   and {hidden:,} more features" * bool(hidden)
    yield f"  In raw units.   . absent or inserted   ! not valid{more}"


def _cell(value: str | np.ndarray) -> str:
    if not isinstance(value, str):
        value = listed(value.tolist(), _VALUES_IN_A_CELL)
    return value if len(value) <= _CELL_WIDTH else value[: _CELL_WIDTH - 3] + _GAP


def listed(values: Sequence[object], most: int) -> str:
    """
    >>> listed([1 / 3, 2, "a"], 2)
    '0.333333, 2, ...'
    """
    texts = (f"{value:.6g}" if isinstance(value, float) else str(value) for value in values[:most])
    return ", ".join(texts) + f", {_GAP}" * (len(values) > most)


def quoted(text: str) -> str:
    more = f"... ({byte_size(len(text.encode()))})" if len(text) > _CHARACTERS_SHOWN else ""
    return repr(text[:_CHARACTERS_SHOWN]) + more


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)).rstrip("\n"))


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stdout.flush()  # so that they come last where both streams go to one file
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
