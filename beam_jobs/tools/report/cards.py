"""One card for each feature: its vocabulary, its histogram, or some of its rows."""

from collections.abc import Iterator

import numpy as np

from beam_jobs.dataset.read.decoding import Decoder, Decoders, time_text
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.tools.report import pictures
from beam_jobs.tools.report.markup import card, code, meter, note, number, table, text
from beam_jobs.tools.report.sampling import Sample
from beam_jobs.tools.wording import describe_feature

_TOKENS_SHOWN = 20
_TOKEN_CHARACTERS = 80
_STRINGS_SHOWN = 5
_IMAGES_SHOWN = 12
_IMAGE_FEATURES = 4
_MOST_VALUES = 500_000
_BINS = 32
_FEW_VALUES = 4  # are listed, not drawn
_CHART_WIDTH, _CHART_HEIGHT = 320, 84


def feature_card(decoder: Decoder, sample: Sample) -> str:
    name, feature = decoder.name, decoder.feature
    most = max(_MOST_VALUES // feature.stored.size, 1)
    if feature.vocabulary_size is not None:
        body = _vocabulary(decoder, sample.values(name, feature.stored.shape, most))
    elif feature.encoding or feature.dtype == "string":
        body = _strings(decoder, sample.values(name, feature.stored.shape, _STRINGS_SHOWN))
    else:
        body = _histogram(decoder, sample.raw(decoder, most))
    kind = f"{feature.dtype} {list(feature.shape) or ''}".strip()
    scale = decoder.settings.scale and f"{decoder.settings.scale}, shown in raw units"
    facts = " · ".join(filter(None, [kind, describe_feature(feature), scale]))
    return card(f"<h3>{text(name)}</h3>", note(text(facts)), body)


def _vocabulary(decoder: Decoder, stored: np.ndarray) -> str:
    tokens, counts, heading = decoder.learned.vocabulary or [], decoder.learned.counts, "in train"
    if counts is None:  # a fixed vocabulary, which the run did not count
        if decoder.feature.stored.depth is None:
            stored = np.nonzero(stored.reshape(-1, len(tokens) + decoder.settings.oov_buckets))[1]
        known = stored[stored < len(tokens)]
        counts, heading = np.bincount(known, minlength=len(tokens)).tolist(), "in sample"
    highest = max(counts) or 1
    rows = [
        (str(slot), _token(token), f"{counts[slot]:,}", meter(counts[slot] / highest))
        for slot, token in enumerate(tokens[:_TOKENS_SHOWN])
    ]
    rest = counts[_TOKENS_SHOWN:]
    more = note(f"and {len(rest):,} more values, counted {sum(rest):,} times") if rest else ""
    return table(("slot", "value", heading, ""), rows, numbers=(0, 2)) + more


def _token(token: str) -> str:
    if len(token) > _TOKEN_CHARACTERS:
        return code(token[:_TOKEN_CHARACTERS] + "…")
    return code(token if token and token == token.strip() else f'"{token}"')


def _strings(decoder: Decoder, stored: np.ndarray) -> str:
    if decoder.feature.encoding:
        spelled = [decoder.text(expand(row, decoder.feature)).strip("'") for row in stored]
    else:
        rows = stored.reshape(len(stored), -1)[:, :_STRINGS_SHOWN]
        spelled = [b", ".join(row).decode(errors="backslashreplace") for row in rows]
    return table(("some rows",), ([code(each)] for each in spelled))


def _histogram(decoder: Decoder, raw: np.ndarray) -> str:
    raw = raw.astype(bool) if decoder.feature.dtype == "bool" else raw
    values = raw.ravel().astype(np.float64)
    is_finite = np.isfinite(values)
    values = values[is_finite]
    if not len(values):
        return note("No finite value.")
    if decoder.settings.dtype != "timestamp" and len(np.unique(values[:1000])) <= _FEW_VALUES:
        distinct, counts = np.unique(raw.ravel()[is_finite], return_counts=True)
        words = [_word(value) for value in distinct[: _FEW_VALUES + 1].tolist()]
        if len(distinct) == len(set(words)) <= _FEW_VALUES and is_finite.all():
            rows = zip(
                words, (f"{n:,}" for n in counts), map(meter, counts / len(values)), strict=True
            )
            return table(("value", "count", ""), rows, numbers=(1,))
    low, high = float(values.min()), float(values.max())
    magnitude = max(-low, high) or 1  # divided by, so that no difference can overflow
    scaled = values / magnitude
    bins = _BINS if high > low else 1
    if high - low < _BINS and np.allclose(values, values.round(), rtol=0, atol=1e-4):
        bins = round(high - low) + 1
    shares = (scaled - scaled.min()) / (np.ptp(scaled) or 1)
    heights = np.bincount(np.minimum((shares * bins).astype(int), bins - 1), minlength=bins)
    ends = [time_text(end)[:16] if decoder.is_time else number(end) for end in (low, high)]
    facts = f"{len(values):,} values"
    if not decoder.is_time:
        mean, deviation = (number(each * magnitude) for each in (scaled.mean(), scaled.std()))
        facts += f", mean {mean}, deviation {deviation}"
    if not is_finite.all():
        facts += f"; {(~is_finite).sum():,} more are not finite"
    return _chart(heights, *ends) + note(facts)


def _word(value: float) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower()


def _chart(counts: np.ndarray, low: str, high: str) -> str:
    pitch, floor = _CHART_WIDTH // len(counts), _CHART_HEIGHT
    heights = np.ceil(counts / counts.max() * floor).astype(int)
    bars = "".join(
        f"M{n * pitch} {floor}v-{h}h{pitch - 1}v{h}z" for n, h in enumerate(heights) if h
    )
    right = pitch * len(counts)
    return (
        f'<svg viewBox="0 0 {_CHART_WIDTH} {floor + 18}" role="img" aria-label="histogram">'
        f'<path class="axis" d="M0 {floor}.5h{right}"/><path class="bar" d="{bars}"/>'
        f'<text y="{floor + 14}">{low}</text>'
        f'<text x="{right}" y="{floor + 14}" text-anchor="end">{high}</text></svg>'
    )


def image_cards(decoders: Decoders, sample: Sample) -> Iterator[str]:
    for image in list(filter(pictures.is_image, decoders.without_targets))[:_IMAGE_FEATURES]:
        rows = zip(sample.raw(image, _IMAGES_SHOWN), _captions(decoders, sample), strict=True)
        figures = (
            f'<figure><img alt="" src="{pictures.data_url(row)}">'
            f"<figcaption>{caption}</figcaption></figure>"
            for row, caption in rows
        )
        yield card(f"<h3>{text(image.name)}</h3>", *figures)


def _captions(decoders: Decoders, sample: Sample) -> list[str]:
    """The ids, and the first feature that could be a label."""
    captions = [f"id {number}" for number in sample.values("example_id", (), _IMAGES_SHOWN)]
    for label in decoders.without_targets:
        if label.feature.vocabulary_size and label.feature.stored.size == 1:
            rows = sample.values(label.name, label.feature.stored.shape, _IMAGES_SHOWN)
            words = (label.text(expand(np.asarray(row), label.feature)) for row in rows)
            return [f"{c}<br>{text(w[:40])}" for c, w in zip(captions, words, strict=True)]
    return captions
