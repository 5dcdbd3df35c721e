"""Reads each example's output back, and describes it in a few lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import beam_jobs

_SHADES = " .:+#"


def ids(output: Path) -> Iterator[str]:
    """5,000 MNIST digits, scaled to 0..1 and shuffled; an id leads back to its row"""
    records = _first(output, 3)
    sources = beam_jobs.lookup(output, [record["example_id"] for record in records])
    yield from _side_by_side(
        [
            [
                *_picture(record["image"]),
                f"example_id {record['example_id']}, label {record['label']}",
                f"{Path(source['file']).name} row {source['row']}",
            ]
            for record, source in zip(records, sources, strict=True)
        ]
    )


def strings(output: Path) -> Iterator[str]:
    """strings as one-hot vectors"""
    texts = _input_lines(output)
    for record in _first(output, 4):
        text, vector = texts[record["example_id"]], record["vector"]
        yield f"{text:<6} -> {len(vector):,} wide, ones at {np.flatnonzero(vector).tolist()}"


def boards(output: Path) -> Iterator[str]:
    """the same encoder on chess positions, drawn here from the one-hot planes"""
    pieces = np.array(list(beam_jobs.describe(output).job["features"]["board"]["alphabet"]))
    columns = []
    for record in _first(output, 4):
        board = record["board"]
        squares = np.where(board.any(axis=-1), pieces[board.argmax(axis=-1)], ".")
        columns.append([*map(" ".join, squares), f"{list(board.shape)}, {board.sum():.0f} ones"])
    yield from _side_by_side(columns, gap=2)


def cursors(output: Path) -> Iterator[str]:
    """robot steps under 4 cursors, 5 apart: time runs down, each lane goes on in the next window"""
    windows = _first(output, 2)
    yield from _side_by_side(
        [
            [f"index, window {window['window']}", *str(window["index"]).splitlines()]
            for window in windows
        ],
        gap=4,
    )
    yield ", ".join(f"{name} {list(windows[0][name].shape)}" for name in ("positions", "vision"))


def weather(output: Path) -> Iterator[str]:
    """four years in Seattle: ids, one-hots, a split, a target and windows in one job"""
    splits = beam_jobs.describe(output).splits
    yield "; ".join(f"{n}: {s.rows:,} days in {s.records} windows" for n, s in splits.items())
    (window,) = _first(output, 1)
    yield "lane 0 of window 0 begins:"
    yield "example_id  reset  weather         temp_max  next_temp_max"
    for step in range(3):
        cell = {name: values[step, 0] for name, values in window.items() if name != "window"}
        yield (
            f"{cell['example_id']:>10}  {cell['reset']!s:<5}  {cell['weather'].astype(int)!s:<14}"
            f"{cell['temp_max']:>10.2f}{cell['next_temp_max']:>15.2f}"
        )


def forecast(output: Path) -> Iterator[str]:
    """the same weather as samples: four weeks of context, and the week that follows"""
    splits = beam_jobs.describe(output).splits
    yield "; ".join(f"{n}: {s.rows:,} days give {s.samples:,} samples" for n, s in splits.items())
    data = beam_jobs.open(output, "eval")
    yield "eval's first sample looks back into train; its highs, in °C:"
    for part, name in (("context ends", "temp_max"), ("future", "future_temp_max")):
        yield f"{part:<12}" + "".join(f"{t:6.1f}" for t in data.decode(name, data[0][name])[-7:])


def _first(output: Path, count: int) -> list[dict[str, np.ndarray]]:
    return list(beam_jobs.load(output).take(count).as_numpy_iterator())


def _input_lines(output: Path) -> list[str]:
    (source,) = beam_jobs.describe(output).inputs.first
    return Path(source).read_text().splitlines()[1:]


def _picture(image: np.ndarray) -> list[str]:
    # A character is about twice as tall as it is wide.
    halved = image[2:-2, 2:-2].reshape(-1, 2, image.shape[1] - 4).mean(axis=1)
    levels = np.rint(halved * (len(_SHADES) - 1)).astype(int)
    return ["".join(_SHADES[level] for level in row) for row in levels]


def _side_by_side(columns: Sequence[Sequence[str]], gap: int = 1) -> Iterator[str]:
    width = max(len(line) for column in columns for line in column) + gap
    for lines in zip(*columns, strict=True):
        yield "".join(line.ljust(width) for line in lines).rstrip()
