"""A split's lanes, drawn over its stream."""

from collections.abc import Iterator

import numpy as np

from beam_jobs.tools.report.sampling import Sample
from beam_jobs.transforms.arrays.ranges import consecutive_runs
from beam_jobs.transforms.sequence.cursors import Layout

LEGEND = (
    '<i class="key bar"></i>stream<i class="key bad"></i>dropped<i class="key lane"></i>lane'
    '<i class="key pad"></i>padding<i class="key start"></i>series start'
)
_LEFT, _WIDTH = 56, 980
_MOST_LANES = 32
_MOST_STARTS = 160  # in one bar; more would paint it over
_STREAM_TOP, _STREAM_HEIGHT = 20, 16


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
        """Padding inside the stream. Where it is finer than the drawing, it has its true width."""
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


def shown_lanes(layout: Layout) -> list[int]:
    count = min(layout.batch_size, _MOST_LANES)
    return np.linspace(0, layout.batch_size - 1, count).round().astype(int).tolist()


def draw_lanes(layout: Layout, sample: Sample) -> str:
    length, steps = layout.length, layout.windows * layout.time_depth
    firsts = np.array(layout.starts or np.arange(layout.batch_size) * layout.spacing)
    firsts = firsts % length if layout.wraps else np.minimum(firsts, length)
    canvas = _Canvas(length if layout.wraps else max(length, int(firsts[-1]) + steps))

    positions = np.concatenate([layout.positions(k, k + 1) for k in sample.records.tolist()])
    is_hole = (positions >= 0) & (sample.cells["example_id"] < 0)
    opens = sample.cells["reset"].astype(bool)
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

    lanes, filled = shown_lanes(layout), layout.lane_lengths()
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


def _dropped(layout: Layout, firsts: np.ndarray) -> Iterator[tuple[int, int]]:
    """The ranges between the end of one lane and the start of the next; at most one a pixel."""
    if not layout.dropped:
        return
    order = np.argsort(firsts, kind="stable")
    starts = firsts[order]
    ends = np.maximum.accumulate(starts + layout.lane_lengths()[order])
    gaps = np.stack([ends, np.append(starts[1:], layout.length)], axis=1)
    gaps = gaps[gaps[:, 0] < gaps[:, 1]]
    yield from map(tuple, gaps[:: 1 + len(gaps) // _WIDTH].tolist())
