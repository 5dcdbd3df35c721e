"""The figures that a layout draws, as HTML: lanes over their stream, and samples over time."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from beam_jobs.dataset.layouts import figures
from beam_jobs.tools.report.excerpt import Excerpt
from beam_jobs.tools.report.markup import card, legend, note, number, table, text
from beam_jobs.tools.wording import shortened
from beam_jobs.transforms.arrays.ranges import consecutive_runs
from beam_jobs.transforms.sequence.cursors import RecordGrid

_LANE_KEYS = {
    "bar": "stream",
    "bad": "dropped",
    "lane": "lane",
    "pad": "padding",
    "start": "series start",
}
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_HEIGHT = 48, 320, 96
_FEATURES = 4  # that are plotted, and as many that are spelled
_MOST_POINTS = 400
_ROWS_SPELLED = 6
_LEFT, _WIDTH = 56, 980
_MOST_LANES = 32
_MOST_STARTS = 160  # in one bar; more would paint it over
_STREAM_TOP, _STREAM_HEIGHT = 20, 16


def draw(drawn: Iterable[figures.Figure], excerpt: Excerpt) -> Iterator[str]:
    """A card for each heading. `excerpt` is of the figures' split."""
    parts: list[str] = []
    for figure in drawn:
        match figure:
            case figures.Heading(words):
                yield from [card(*parts)] * bool(parts)
                parts = [f"<h3>{text(words)}</h3>"]
            case figures.Note(words):
                parts.append(note(text(words)))
            case figures.Texts(feature, pieces):
                parts.append(_texts(feature, pieces))
            case figures.Timeline(spans):
                parts += _timeline(spans)
            case figures.Lanes(_, grid):
                parts += _lanes(grid, excerpt), _about_lanes(grid, excerpt)
    yield from [card(*parts)] * bool(parts)


def _texts(feature: str, pieces: Mapping[str, str | figures.Marked]) -> str:
    def spelled(piece: str | figures.Marked) -> str:
        parts = ((text(part), has_loss) for part, has_loss in shortened(piece))
        return "".join(f"<mark>{part}</mark>" if has_loss else part for part, has_loss in parts)

    rows = [(text(label), f"<code>{spelled(piece)}</code>") for label, piece in pieces.items()]
    has_loss = any("<mark>" in cell for _, cell in rows)
    about = note("What has loss is <mark>marked</mark>." * has_loss)
    return f'<div class="prose">{table(("", text(feature)), rows)}</div>{about}'


def _timeline(spans: tuple[figures.SamplePart, ...]) -> Iterator[str]:
    first = spans[0].values
    for name in [name for name in first if first[name].dtype != object][:_FEATURES]:
        yield note(text(name)) + _plot(spans, name)
    # The end of the context, and the start of the future.
    near = slice(-_ROWS_SPELLED, None), slice(_ROWS_SPELLED)
    for name in [name for name in first if first[name].dtype == object][:_FEATURES]:
        rows = (
            (span.name, _words(span.values[name][span.ids >= 0][rows].tolist()))
            for span, rows in zip(spans, near, strict=False)
            if name in span.values
        )
        yield table(("", text(name)), rows)
    yield note(legend({"bar": "context", "future": "future"}) * (len(spans) > 1))


def _words(words: list[str]) -> str:
    return text(
        f"{words[0]} × {len(words)}" if len(words) > 1 == len(set(words)) else " ".join(words)
    )


def _plot(spans: tuple[figures.SamplePart, ...], name: str) -> str:
    lines = {}
    for span in (span for span in spans if name in span.values):
        raw = span.values[name].astype(np.float64)
        shown = np.flatnonzero(((span.ids >= 0) | span.valid) & np.isfinite(raw).all(axis=1))
        shown = shown[:: len(shown) // _MOST_POINTS + 1]
        lines[span.name] = span.steps[shown], raw[shown]
    everything = np.concatenate([raw.ravel() for _, raw in lines.values()])
    if not len(everything):
        return note("No value.")
    low, high = everything.min(), everything.max()
    pitch = (_PLOT_WIDTH - _PLOT_LEFT - 2) / max(spans[-1].steps[-1], 1)
    shapes = [
        f'<text y="10">{number(high)}</text><text y="{_PLOT_HEIGHT - 2}">{number(low)}</text>'
    ]
    for part, (steps, raw) in lines.items():
        # Halved, so that no difference can overflow.
        ys = 6 + (high / 2 - raw / 2) / (high / 2 - low / 2 or 1) * (_PLOT_HEIGHT - 12)
        for line in ys.T if len(steps) else ():
            pairs = zip(_PLOT_LEFT + steps * pitch, line, strict=True)
            points = "L".join(f"{x:.1f} {y:.1f}" for x, y in pairs)
            shapes.append(f'<path class="line {part}" d="M{points}h0"/>')
    dates = _dates(spans)
    for (step, date), anchor in zip(dates, ("start", "end"), strict=False):
        x = max(_PLOT_LEFT + step * pitch, _PLOT_WIDTH * 0.8 * (anchor == "end"))
        shapes.append(
            f'<text x="{x:.0f}" y="{_PLOT_HEIGHT + 12}" text-anchor="{anchor}">{date}</text>'
        )
    box = f"0 0 {_PLOT_WIDTH} {_PLOT_HEIGHT + 16 * bool(dates)}"
    return f'<svg viewBox="{box}" role="img" aria-label="sample">{"".join(shapes)}</svg>'


def _dates(spans: tuple[figures.SamplePart, ...]) -> list[tuple[int, str]]:
    """The first and the last step whose time is known, with that time."""
    timed = [(span.steps, span.times) for span in spans if span.times is not None]
    if not timed:
        return []
    steps, times = map(np.concatenate, zip(*timed, strict=True))
    known, texts = np.flatnonzero(~np.isnat(times)), figures.time_texts(times)
    return [(0, texts[known[0]]), (int(steps[known[-1]]), texts[known[-1]])] if len(known) else []


def _about_lanes(grid: RecordGrid, excerpt: Excerpt) -> str:
    facts = [legend(_LANE_KEYS)]
    if grid.batch_size > _MOST_LANES:
        facts.append(f"{_MOST_LANES} lanes are drawn")
    if len(excerpt.records) < grid.windows:
        facts.append(f"series starts are from {len(excerpt.records):,} of the windows")
    return note(" · ".join(facts))


class _Canvas:
    def __init__(self, extent: int) -> None:
        self._extent = extent
        self.shapes: list[str] = []

    def x(self, positions: np.ndarray | int) -> np.ndarray:
        return _LEFT + np.minimum(positions, self._extent) / self._extent * _WIDTH

    def bar(self, kind: str, start: int, stop: int, top: int, height: int) -> None:
        if stop > start:
            left, right = self.x(start), self.x(stop)
            self.shapes.append(
                f'<rect class="{kind}" x="{left:.1f}" y="{top}" '
                f'width="{max(right - left, 1):.1f}" height="{height}"/>'
            )

    def ticks(self, positions: np.ndarray, top: int, height: int) -> None:
        xs = np.unique(self.x(positions).round().astype(int))
        if len(xs) > _MOST_STARTS:
            xs = np.unique(xs - (xs - _LEFT) % (_WIDTH // _MOST_STARTS))
        if len(xs):
            path = "".join(f"M{x} {top}v{height}" for x in xs)
            self.shapes.append(f'<path class="start" d="{path}"/>')

    def holes(self, positions: np.ndarray, top: int, height: int) -> None:
        """Draws the padding inside the stream, at its true width where finer than the drawing."""
        if not len(positions):
            return
        ordered = np.unique(positions)
        firsts, lengths = consecutive_runs(ordered)
        starts = ordered[firsts]
        _, columns = np.unique(self.x(starts) // (_WIDTH // _MOST_STARTS), return_index=True)
        widths = np.add.reduceat(lengths, columns) / self._extent * _WIDTH
        path = "".join(
            f"M{x:.1f} {top}h{width:.1f}v{height}h-{width:.1f}z"
            for x, width in zip(self.x(starts[columns]), widths, strict=True)
        )
        self.shapes.append(f'<path class="pad" d="{path}"/>')

    def label(self, x: float, y: float, words: str, anchor: str = "end") -> None:
        self.shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>')


def _shown_lanes(layout: RecordGrid) -> list[int]:
    count = min(layout.batch_size, _MOST_LANES)
    return np.linspace(0, layout.batch_size - 1, count).round().astype(int).tolist()


def _lanes(layout: RecordGrid, excerpt: Excerpt) -> str:
    length, steps = layout.length, layout.windows * layout.time_depth
    firsts = np.array(layout.starts or np.arange(layout.batch_size) * layout.spacing)
    firsts = firsts % length if layout.wraps else np.minimum(firsts, length)
    canvas = _Canvas(length if layout.wraps else max(length, int(firsts[-1]) + steps))

    positions = np.concatenate([layout.positions(k, k + 1) for k in excerpt.records.tolist()])
    is_hole = (positions >= 0) & (excerpt.cells["example_id"] < 0)
    opens = excerpt.cells["reset"].astype(bool)
    opens[0, 0] &= positions[0, 0] == 0  # every lane starts with a reset, in any place

    for position in np.unique(np.linspace(0, length, 5).round().astype(int)).tolist():
        anchor = "start" if not position else "end" if position == length else "middle"
        canvas.label(float(canvas.x(position)), _STREAM_TOP - 6, f"{position:,}", anchor)
    canvas.label(_LEFT - 8, _STREAM_TOP + 12, "stream")
    canvas.bar("bar", 0, length, _STREAM_TOP, _STREAM_HEIGHT)
    for start, stop in _dropped(layout, firsts):
        canvas.bar("bad", start, stop, _STREAM_TOP, _STREAM_HEIGHT)
    canvas.holes(positions[is_hole], _STREAM_TOP, _STREAM_HEIGHT)
    canvas.ticks(positions[opens], _STREAM_TOP, _STREAM_HEIGHT)

    lanes, filled = _shown_lanes(layout), layout.lane_lengths()
    pitch = 20 if len(lanes) <= 8 else 12
    top = _STREAM_TOP + _STREAM_HEIGHT + 10
    for lane in lanes:
        first, stop, height = int(firsts[lane]), int(firsts[lane] + filled[lane]), pitch - 3
        canvas.label(_LEFT - 8, top + height / 2 + 4, f"b{lane}")
        canvas.bar("lane", first, min(stop, length), top, height)
        if layout.wraps:
            canvas.bar("lane", 0, min(stop - length, first), top, height)
        else:
            canvas.bar("pad", stop, first + steps, top, height)
        canvas.holes(positions[..., lane][is_hole[..., lane]], top, height)
        canvas.ticks(positions[..., lane][opens[..., lane]], top, height)
        top += pitch
    box = f"0 0 {_LEFT + _WIDTH + 4} {top}"
    return f'<svg viewBox="{box}" role="img" aria-label="lanes">{"".join(canvas.shapes)}</svg>'


def _dropped(layout: RecordGrid, firsts: np.ndarray) -> Iterator[tuple[int, int]]:
    """The ranges between the end of one lane and the start of the next; at most one a pixel."""
    if not layout.dropped:
        return
    order = np.argsort(firsts, kind="stable")
    starts = firsts[order]
    ends = np.maximum.accumulate(starts + layout.lane_lengths()[order])
    gaps = np.stack([ends, np.append(starts[1:], layout.length)], axis=1)
    gaps = gaps[gaps[:, 0] < gaps[:, 1]]
    yield from map(tuple, gaps[:: 1 + len(gaps) // _WIDTH].tolist())
