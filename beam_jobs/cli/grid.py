"""A window as a grid of numbers: one line per step, one column per lane."""

import shutil

import numpy as np

from beam_jobs.cli.text import table

_MOST_STEPS = 64
_GAP = "..."


def grid(
    numbers: np.ndarray, reset: np.ndarray, valid: np.ndarray, most_steps: int = _MOST_STEPS
) -> list[str]:
    """All three are `[T, B]`, and a negative number is padding. A large grid loses its middle."""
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
