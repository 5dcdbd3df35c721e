"""Draws samples: their context and their future, over the steps that they cover."""

from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from beam_jobs.dataset.layouts import figures
from beam_jobs.dataset.layouts.base import PlannedStream
from beam_jobs.dataset.layouts.figures import Figure, Heading, Note, SamplePart, Texts, Timeline
from beam_jobs.dataset.manifest import Samples
from beam_jobs.transforms.sequence.samples import Sampler

if TYPE_CHECKING:
    from beam_jobs.dataset.layouts.samples.layout import SampleLayout
    from beam_jobs.dataset.read.decoding import Decoder
    from beam_jobs.dataset.read.opening import Data

_SAMPLES_OF_A_SPLIT = 3


def draw_split(samples: Samples, data: "Data") -> Iterator[Figure]:
    spread = np.linspace(0, len(data) - 1, min(_SAMPLES_OF_A_SPLIT, len(data))).astype(int)
    for number in spread.tolist():
        yield from draw_sample(samples, data, number)


def draw_sample(samples: Samples, data: "Data", number: int) -> Iterator[Figure]:
    sample, decoders = data[number], data.datasets.decoders
    key = ", ".join(map(repr, data.series_keys(sample["series_id"])[0]))
    yield Heading(f"sample {number} of {data.split} (0 to {len(data) - 1})")
    yield Note(f"series {sample['series_id']}" + (f" ({key})" if key else ""))
    clock = _clock(data)
    drawn = [decoder for decoder in decoders.values() if decoder is not clock]
    zone, spans, spelled = data.manifest.job["input"].get("timezone"), [], {}
    future_start = samples.context - 1 + samples.shift
    for name, prefix, start in (("context", "", 0), ("future", "future_", future_start)):
        if (ids := sample.get(f"{prefix}example_id")) is None:
            continue
        held = {each: sample[prefix + each] for each in decoders if prefix + each in sample}
        values = {
            each.name: _in_raw_units(each, held[each.name], sample["series_id"], zone)
            for each in drawn[: figures.MOST_FEATURES]
            if each.name in held
        }
        steps = start + np.arange(len(ids))
        if clock and clock.name in held:
            is_padding = (ids < 0) & (held[clock.name] == 0)
            times: np.ndarray | None = figures.local_times(held[clock.name], zone, is_padding)
        else:
            times = _times_on_grid(data, number, steps)
        spans.append(SamplePart(name, steps, ids, sample[f"{prefix}valid"], values, times))
        if (tokens := decoders.prose) and tokens.name in held:
            from beam_jobs.dataset import text  # a first batch should not wait for its imports

            spelled[name] = text.marked(decoders, held | {"example_id": ids})
    if decoders.prose:
        yield Texts(decoders.prose.name, spelled)
    else:
        yield Timeline(tuple(spans), max(len(drawn) - figures.MOST_FEATURES, 0))


def draw_planned(split: str, sampler: Sampler, stream: PlannedStream) -> Iterator[Figure]:
    """The real rows of a split's first sample. No earlier split may lend it any."""
    if len(sampler):
        cut = sampler.cut
        _, own, start, stop = (int(each[0]) for each in sampler.locate(np.zeros(1, np.int64)))
        last = own - cut.lag
        context = range(max(last - cut.context + 1, start), last + 1)
        parts = {"context": context, "future": range(own, min(own + cut.horizon, stop))}
        yield Heading(f"sample 0 of {split}")
        yield stream.draw({name: rows for name, rows in parts.items() if rows})


def _clock(data: "Data") -> "Decoder | None":
    """The feature that holds the time by which the rows are ordered."""
    order = [key["column"] for key in data.manifest.job.get("sequence", {}).get("order_by", ())]
    for each in data.datasets.decoders.without_targets:
        is_order = (each.settings.sources or (each.name,)) == tuple(order[:1])
        if each.is_time and is_order and not each.spec.is_rescaled:
            return each
    return None


def _times_on_grid(data: "Data", number: int, steps: np.ndarray) -> np.ndarray | None:
    """With `every`, the time of each of a sample's steps follows from any one that is stored."""
    from beam_jobs.config.scalars import parse_step
    from beam_jobs.dataset.layouts.samples.cutting import SampleSource
    from beam_jobs.transforms.arrays import exact
    from beam_jobs.transforms.rows import grid

    job, layout = data.manifest.job, cast("SampleLayout", data.manifest.layout)
    step, cut = parse_step(job.get("sequence", {}).get("every") or ""), layout.cut
    if not step or layout.samples.order[:1] != ("time",) or cut.across_series:
        return None
    later, time = SampleSource([data.datasets.first], layout, data.split, ()).time_after(number)
    zone, offsets = job["input"].get("timezone"), steps - (cut.context - 1 + cut.lag + later)
    known = exact.from_integers(time.astype(np.int64).repeat(len(steps)))
    times = grid.Grid(Fraction(step[0]), step[1], zone).after(known, offsets)
    return figures.local_times(grid.micros(times), zone)


def _in_raw_units(
    decoder: "Decoder", loaded: np.ndarray, series_id: Any, zone: str | None
) -> np.ndarray:
    if decoder.feature.encoding or decoder.settings.calendar:
        spell = decoder.text if decoder.feature.encoding else str
        return np.array([spell(row) for row in loaded], object)
    raw = decoder.unscaled(loaded, series_id)
    return figures.shown_values(figures.local_times(raw, zone) if decoder.is_time else raw)
