"""Long runs of numbered columns, such as an image's pixels, which become one feature."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs.tools.init import numeric
from beam_jobs.tools.init.guess import Guess, Numbers, stem_of

_FEWEST_PIXELS = 64
_FEWEST_STACKED = 100


def with_stacks(guesses: Sequence[Guess], is_whole: bool) -> list[Guess]:
    runs = itertools.groupby(guesses, lambda guess: guess.numbers and stem_of(guess.column))
    return [guess for _, run in runs for guess in _stack(list(run), is_whole)]


def _stack(run: list[Guess], is_whole: bool) -> Iterator[Guess]:
    stacked = _stacked({guess.column: guess.numbers for guess in run if guess.numbers})
    names = list(stacked)
    for guess in run:
        if not stacked:
            yield guess
        elif guess.column not in stacked:
            settings = {"dtype": "int64"} | ({"fill": -1} if "fill" in guess.settings else {})
            yield replace(guess, settings=settings, remark=f"{guess.remark}; probably the label")
        elif guess.column == names[0]:
            joined = numeric.join_numbers(list(stacked.values()))
            is_image = numeric.are_pixels(joined)
            shape = is_image and _image_shape(len(names)) or [len(names)]
            stack = numeric.guess_numbers(
                "pixels" if is_image else "values", joined, shape, is_whole
            )
            stack.settings = {"from": {"first": names[0], "last": names[-1]}, **stack.settings}
            stack.remark = f"{len(names):,} columns, {stack.remark}"
            yield stack


def _stacked(run: dict[str, Numbers]) -> dict[str, Numbers]:
    if len(run) < _FEWEST_PIXELS:
        return {}
    # Without a header, a label before or after the pixels is named as they are.
    if _image_shape(len(run) - 1):
        first, *_, last = run
        label = max((last, first), key=lambda name: _label_likeness(run[name]))
        rest = {name: found for name, found in run.items() if name != label}
        if run[label].are_integers and all(map(numeric.are_pixels, rest.values())):
            return rest
    return run if len(run) >= _FEWEST_STACKED or all(map(numeric.are_pixels, run.values())) else {}


def _image_shape(count: int) -> list[int] | None:
    side = round(count**0.5)
    return [side, side] if side**2 == count else None


def _label_likeness(found: Numbers) -> float:
    """A corner pixel is nearly constant, or has as many values as any other pixel."""
    _, counts = np.unique(found.values, return_counts=True)
    return (1 - counts.max() / counts.sum()) / np.nanmax(np.abs(found.values), initial=1)
