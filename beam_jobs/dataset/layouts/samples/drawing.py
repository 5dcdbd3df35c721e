"""Draws samples: their context and their future, over the steps that they cover."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_jobs.dataset.layouts.figures import Figure, Heading, Note, Span, Texts, Timeline
from beam_jobs.dataset.manifest import Samples

if TYPE_CHECKING:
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
    spans = []
    future_start = samples.context - 1 + samples.shift
    for name, prefix, start in (("context", "", 0), ("future", "future_", future_start)):
        if (ids := sample.get(f"{prefix}example_id")) is not None:
            values = {each: sample[prefix + each] for each in decoders if prefix + each in sample}
            steps = start + np.arange(len(ids))
            spans.append(Span(name, steps, ids, sample[f"{prefix}valid"], values))
    yield Timeline(sample["series_id"], tuple(spans))
    if tokens := decoders.prose:
        held = (span for span in spans if tokens.name in span.values)
        yield Texts(tokens.name, {s.name: tokens.spell(s.values[tokens.name], s.ids) for s in held})
