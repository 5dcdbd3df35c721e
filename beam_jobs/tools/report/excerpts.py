"""A few samples in raw units, context and future; or a few stretches of tokens as text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_jobs.dataset.layouts.samples import parts_of
from beam_jobs.dataset.read.decoding import Decoder
from beam_jobs.dataset.read.opening import Data
from beam_jobs.tools.report.markup import card, code, note, number, table, text

LEGEND = '<i class="key bar"></i>context<i class="key future"></i>future'
_SAMPLES = 3
_FEATURES = 4
_LINES = 8  # of a feature with several values
_MOST_POINTS = 400
_LEFT, _WIDTH, _HEIGHT = 48, 320, 96
_ROWS_SPELLED = 6


def sample_cards(data: Data) -> Iterator[str]:
    tokens = data.datasets.decoders.prose
    others = [each for each in data.datasets.decoders.without_targets if each is not tokens]
    drawn = list(filter(_is_drawn, others))
    spelled = [each for each in others if each.feature.vocabulary_size]
    for index in np.unique(np.linspace(0, len(data) - 1, _SAMPLES).astype(int)).tolist():
        sample = data[index]
        key = ", ".join(data.series_keys(sample["series_id"])[0])
        yield card(
            f"<h3>sample {index:,} of {text(data.split)}</h3>",
            note(f"series {text(key or sample['series_id'])}"),
            _prose(tokens, sample) if tokens else "",
            *(note(text(each.name)) + _plot(data, each, sample) for each in drawn[:_FEATURES]),
            *(_words(each, sample) for each in spelled[:_FEATURES]),
        )


def lane_texts(data: Data) -> str:
    """The first window's first lanes, if they hold tokens."""
    if not (tokens := data.datasets.decoders.prose):
        return ""
    window = data[0]
    lanes, ids = window[tokens.name].swapaxes(0, 1)[:_LINES], window["example_id"].T
    rows = ((f"b{b}", code(tokens.spell(own, ids[b]))) for b, own in enumerate(lanes))
    return card(table(("lane", "text in window 0"), rows))


def _is_drawn(decoder: Decoder) -> bool:
    feature, settings = decoder.feature, decoder.settings
    is_number = not feature.encoding and feature.dtype != "string" and len(feature.shape) < 2
    return is_number and settings.dtype != "timestamp" and not settings.calendar


def _prose(tokens: Decoder, sample: dict[str, Any]) -> str:
    rows = ((part, code(tokens.spell(*own))) for part, *own in parts_of(sample, tokens.name))
    return table(("", text(tokens.name)), rows)


def _words(decoder: Decoder, sample: dict[str, Any]) -> str:
    """The end of the context, and the start of the future."""
    near = {"context": slice(-_ROWS_SPELLED, None), "future": slice(_ROWS_SPELLED)}
    rows = (
        (part, text(" ".join(map(decoder.text, values[ids >= 0][near[part]]))))
        for part, values, ids in parts_of(sample, decoder.name)
    )
    return table(("", text(decoder.name)), rows)


def _plot(data: Data, decoder: Decoder, sample: dict[str, Any]) -> str:
    assert data.manifest.samples
    cut, lines = data.manifest.samples, {}
    for part, values, ids in parts_of(sample, decoder.name):
        raw = decoder.unscaled(values, sample["series_id"])
        raw = raw.reshape(len(ids), -1)[:, :_LINES].astype(np.float64)
        steps = np.arange(len(ids)) + (part == "future") * (cut.context - 1 + cut.shift)
        shown = np.flatnonzero((ids >= 0) & np.isfinite(raw).all(axis=1))
        shown = shown[:: len(shown) // _MOST_POINTS + 1]
        lines[part] = steps[shown], raw[shown]
    everything = np.concatenate([raw.ravel() for _, raw in lines.values()])
    if not len(everything):
        return note("No value.")
    low, high = everything.min(), everything.max()
    last = max(cut.context - 1 + (cut.shift + cut.horizon - 1) * bool(cut.horizon), 1)
    paths = []
    for part, (steps, raw) in lines.items():
        xs = _LEFT + steps / last * (_WIDTH - _LEFT - 2)
        ys = 6 + (high / 2 - raw / 2) / (high / 2 - low / 2 or 1) * (_HEIGHT - 12)  # no overflow
        for line in ys.T if len(steps) else ():
            points = "L".join(f"{x:.1f} {y:.1f}" for x, y in zip(xs, line, strict=True))
            paths.append(f'<path class="line {part}" d="M{points}h0"/>')
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="sample">{"".join(paths)}'
        f'<text y="10">{number(high)}</text><text y="{_HEIGHT - 2}">{number(low)}</text></svg>'
    )
