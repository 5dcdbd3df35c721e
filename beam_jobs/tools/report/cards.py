"""One card for each feature: its vocabulary, its histogram, or some of its rows."""

import base64
import io
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image

from beam_jobs.dataset.layouts import figures
from beam_jobs.dataset.read.decoding import Decoder, Decoders
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.tools.report.excerpt import Excerpt
from beam_jobs.tools.report.markup import card, code, colour, meter, note, number, table, text
from beam_jobs.tools.wording import describe_feature

_TOKENS_SHOWN = 20
_TOKEN_CHARACTERS = 80
_STRINGS_SHOWN = 5
_IMAGES_SHOWN = 12
_IMAGE_FEATURES = 4
_LONGEST_SIDE = 76
_SHORTEST_SIDE = 8  # smaller arrays are more likely matrices
_MOST_VALUES = 500_000
_BINS = 24
_FEW_VALUES = 4  # are listed, not drawn
_CHART_WIDTH, _CHART_HEIGHT = 320, 84


def feature_card(decoder: Decoder, excerpts: Mapping[str, Excerpt], zone: str | None) -> str:
    """The card of a feature.

    Numbers and vocabularies are shown for every split of `excerpts`, and text for the first.
    """
    excerpt = next(iter(excerpts.values()))
    name, feature = decoder.name, decoder.feature
    most = max(_MOST_VALUES // feature.stored.size, 1)
    if feature.vocabulary_size is not None:
        body = _vocabulary(
            decoder, [each.values(name, feature.stored.shape, most) for each in excerpts.values()]
        )
    elif feature.encoding or feature.dtype == "string":
        body = _strings(decoder, excerpt.values(name, feature.stored.shape, _STRINGS_SHOWN))
    else:
        body = _histogram(
            decoder, {n: each.raw(decoder, most) for n, each in excerpts.items()}, zone
        )
    kind = f"{feature.dtype} {list(feature.shape) or ''}".strip()
    scale = f"{decoder.settings.scale or 'log'}, shown in raw units" * decoder.spec.is_rescaled
    facts = " · ".join(filter(None, [kind, describe_feature(feature), scale]))
    return card(f"<h3>{text(name)}</h3>", note(text(facts)), body)


def _vocabulary(decoder: Decoder, by_split: list[np.ndarray]) -> str:
    """A vocabulary's table: each value's count in the fit, and a bar for its share per split."""
    tokens, seen = decoder.learned.vocabulary or [], []
    for stored in by_split:
        slots = stored
        if decoder.feature.stored.depth is None:
            slots = np.nonzero(stored.reshape(-1, decoder.spec.natural_shape[-1]))[1]
        seen.append(np.bincount(slots[slots < len(tokens)].astype(int), minlength=len(tokens)))
    shares = np.array(seen) / [[len(stored)] for stored in by_split]
    shares /= shares.max(initial=0) or 1
    counts, heading = decoder.learned.counts, "in train"
    if counts is None:  # a fixed vocabulary, which the run did not count
        counts, heading = seen[0].tolist(), "seen"
    rows = []
    for slot, token in enumerate(tokens[:_TOKENS_SHOWN]):
        bars = (meter(share, colour(split)) for split, share in enumerate(shares[:, slot]))
        rows.append((str(slot), _token(token), f"{counts[slot]:,}", "".join(bars)))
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


def _histogram(decoder: Decoder, by_split: Mapping[str, np.ndarray], zone: str | None) -> str:
    """A feature's histogram. Bars show shares of their own split, so splits of any size compare."""
    finite = {name: raw[np.isfinite(raw)] for name, raw in by_split.items()}
    values = np.concatenate(list(finite.values()))
    if not len(values):
        return note("No finite value.")
    odd = sum(raw.size for raw in by_split.values()) - len(values)
    remark = note(f"{odd:,} more values are not finite") * bool(odd)
    is_few = not decoder.is_time and len(np.unique(values[:1000])) <= _FEW_VALUES
    if is_few and len(distinct := np.unique(values)) <= _FEW_VALUES:
        return _shares(decoder, distinct, finite) + remark
    low, high = float(values.min()), float(values.max())
    magnitude = max(-low, high) or 1  # divided by, so that no difference can overflow
    bins = _BINS if high > low else 1
    if high - low < _BINS and np.allclose(values, values.round(), rtol=0, atol=1e-4):
        bins = round(high - low) + 1
    heights, rows = [], []
    for name, own in finite.items():
        scaled = own.astype(np.float64) / magnitude
        places = (scaled - low / magnitude) / (high / magnitude - low / magnitude or 1) * bins
        counts = np.bincount(places.astype(int).clip(0, bins - 1), minlength=bins)
        heights.append(counts / max(len(own), 1))
        moments = (
            (number(each * magnitude) for each in (scaled.mean(), scaled.std()))
            if len(own)
            else ("", "")
        )
        rows.append((text(name), f"{len(own):,}", *moments))
    if decoder.is_time:
        ends = figures.time_texts(figures.local_times(np.array([low, high]), zone))
        return _chart(np.array(heights), *(end[:16] for end in ends))
    chart = _chart(np.array(heights), number(low), number(high))
    return chart + table(("", "values", "mean", "deviation"), rows, (1, 2, 3)) + remark


def _shares(decoder: Decoder, distinct: np.ndarray, by_split: Mapping[str, np.ndarray]) -> str:
    def row(value: float) -> Iterator[str]:
        word = f"{value:.7g}" if isinstance(value, float) else str(value)
        yield str(bool(value)).lower() if decoder.feature.dtype == "bool" else word
        for split, own in enumerate(by_split.values()):
            share = np.count_nonzero(own == value) / max(len(own), 1)
            yield f"{share:.1%}{meter(share, colour(split))}"

    return table(("value", *map(text, by_split)), (list(row(each)) for each in distinct.tolist()))


def _chart(heights: np.ndarray, low: str, high: str) -> str:
    """The bars of a histogram as SVG. `heights` are `[splits, bins]`."""
    pitch, floor = _CHART_WIDTH / heights.shape[1], _CHART_HEIGHT
    width = (pitch - 2) / len(heights)
    paths = []
    for split, own in enumerate(np.ceil(heights / heights.max() * floor).astype(int)):
        bars = (
            f"M{n * pitch + split * width:.1f} {floor}v-{h}h{width:.1f}v{h}z"
            for n, h in enumerate(own)
            if h
        )
        paths.append(f'<path class="{colour(split)}" d="{"".join(bars)}"/>')
    return (
        f'<svg viewBox="0 0 {_CHART_WIDTH} {floor + 18}" role="img" aria-label="histogram">'
        f'<path class="axis" d="M0 {floor}.5h{_CHART_WIDTH}"/>{"".join(paths)}'
        f'<text y="{floor + 14}">{low}</text>'
        f'<text x="{_CHART_WIDTH}" y="{floor + 14}" text-anchor="end">{high}</text></svg>'
    )


def image_cards(decoders: Decoders, excerpt: Excerpt) -> Iterator[str]:
    for image in list(filter(_is_image, decoders.without_targets))[:_IMAGE_FEATURES]:
        rows = zip(excerpt.raw(image, _IMAGES_SHOWN), _captions(decoders, excerpt), strict=True)
        pictures = (
            f'<figure><img alt="" src="{_data_url(row)}">'
            f"<figcaption>{caption}</figcaption></figure>"
            for row, caption in rows
        )
        yield card(f"<h3>{text(image.name)}</h3>", *pictures)


def _captions(decoders: Decoders, excerpt: Excerpt) -> list[str]:
    """The images' captions: each one's id, and the first feature that could be a label."""
    captions = [f"id {number}" for number in excerpt.values("example_id", (), _IMAGES_SHOWN)]
    for label in decoders.without_targets:
        if label.feature.vocabulary_size and label.feature.stored.size == 1:
            rows = excerpt.values(label.name, label.feature.stored.shape, _IMAGES_SHOWN)
            words = (label.text(expand(np.asarray(row), label.feature)) for row in rows)
            return [f"{c}<br>{text(w[:40])}" for c, w in zip(captions, words, strict=True)]
    return captions


def _is_image(decoder: Decoder) -> bool:
    feature, settings = decoder.feature, decoder.settings
    shape = feature.shape
    if feature.encoding or len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
        return False
    is_pixels = "uint8" in (feature.dtype, settings.dtype) or settings.scale == "unit"
    is_plausible = min(shape[:2]) >= _SHORTEST_SIDE and feature.dtype != "string"
    return (
        settings.decode in ("image", "image_file")
        or is_plausible
        and (is_pixels or len(shape) == 3)
    )


def _data_url(values: np.ndarray) -> str:
    step = -(-max(values.shape[:2]) // _LONGEST_SIDE)
    pixels = np.atleast_3d(values[::step, ::step])
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        if pixels.min() < -0.5 or not 1.5 < pixels.max() < 255.5:
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255
        pixels = pixels.round().clip(0, 255).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(png, "png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
