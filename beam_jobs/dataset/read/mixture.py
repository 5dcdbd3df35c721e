"""`mix`: batches that are drawn from several datasets, each by its weight."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs.dataset.layouts.base import source_of
from beam_jobs.dataset.layouts.elements import Batch, Take, by_owner
from beam_jobs.dataset.read.arguments import rank_and_world, whole_number
from beam_jobs.dataset.read.batches import Batches, EpochOrder
from beam_jobs.dataset.read.opening import Data
from beam_jobs.errors import JobError
from beam_jobs.transforms.sequence.mixing import Schedule

SOURCE = "source"
_MERGED_BYTES = 1 << 20  # more would leave the processor's cache
_MOST_PLACES = 2**48  # a float64 still tells neighbours apart


def mix(
    parts: Iterable[Data], weights: Iterable[float] | Mapping[int, Iterable[float]]
) -> "Mixture":
    """Datasets that a model trains on together, each with its share of every batch.

    Args:
        parts: Results of `open`, with the same names, types, shapes and vocabularies.
        weights: One for each part; or such lists by the step from which each holds.
    """
    given = tuple(parts) if isinstance(parts, Iterable) and not isinstance(parts, Data) else ()
    if not given or not all(isinstance(part, Data) for part in given):
        raise JobError("`mix` takes a list of datasets, each as `beam_jobs.open` gives it.")
    by_step = {
        whole_number("a step in weights", step, least=0): _checked_weights(own, given)
        for step, own in (weights if isinstance(weights, Mapping) else {0: weights}).items()
    }
    if 0 not in by_step:
        raise JobError("`weights` by step must start at step 0, as in {0: [3, 1], 5000: [1, 1]}.")
    _check_alike(given)
    return Mixture(given, dict(sorted(by_step.items())))


@dataclass(frozen=True, repr=False)
class Mixture:
    """What `mix` gives. An element's `source` is the place of its dataset in `parts`."""

    parts: tuple[Data, ...]
    weights: dict[int, list[float]]  # by the step from which they hold

    def batches(
        self,
        batch_size: int,
        *,
        steps: int,
        shuffle: int | None = None,
        shard: tuple[int, int] = (0, 1),
        start: int = 0,
        mix_shards: int | None = None,
    ) -> Batches:
        """The first `steps` batches. Each part goes through as many epochs as its share takes.

        The other arguments are those of `batches` on one dataset.
        """
        size, count = whole_number("batch_size", batch_size, 1), whole_number("steps", steps, 0)
        if size * count > _MOST_PLACES:
            raise JobError(f"The limit on batch_size x steps is {_MOST_PLACES:,}.")
        draws = Draws(self, size, count, EpochOrder.of(shuffle, 0, mix_shards))
        in_turn, first = EpochOrder(None, 0, None), whole_number("start", start)
        return MixedBatches(draws, size, in_turn, rank_and_world(shard), first, drop_last=False)

    def __repr__(self) -> str:
        return f"beam_jobs.mix({list(self.parts)!r}, weights={self.weights})"


class MixedBatches(Batches):
    data: "Draws"

    def __repr__(self) -> str:
        own = {"steps": self.data.steps, "shard": self.shard, "start": self.start}
        own |= {"shuffle": self.data.order.shuffle, "mix_shards": self.data.order.mix_shards}
        named = ", ".join(f"{name}={value}" for name, value in own.items())
        return f"{self.data.mixture!r}.batches({self.size}, {named})"


class Draws:
    """All the elements of a mixture's steps, in their order, as one source."""

    def __init__(self, mixture: Mixture, size: int, steps: int, order: EpochOrder) -> None:
        self.mixture, self.size, self.steps, self.order = mixture, size, steps, order
        self.manifest = mixture.parts[0].manifest
        self._sources = [part.source(0, 1) for part in mixture.parts]
        self._schedule = Schedule(
            {step * size: own for step, own in mixture.weights.items() if step <= steps}, size
        )
        self._epoch = functools.lru_cache(2 * len(self._sources))(self._order_of_epoch)
        self.shard_lengths = np.array([len(self)])
        self.most_prepared = min(source.most_prepared for source in self._sources)
        self._empty = mixture.parts[0][:0].items()
        size = sum(values.itemsize * math.prod(values.shape[1:]) for _, values in self._empty)
        self._together = max(_MERGED_BYTES // size, 1)

    def __len__(self) -> int:
        return self.size * self.steps

    def __reduce__(self) -> tuple[Any, ...]:
        return Draws, (self.mixture, self.size, self.steps, self.order)

    def source(self, rank: int, world: int) -> "Draws":
        return self

    def take(self, indices: np.ndarray) -> Batch:
        parts, numbers = self._schedule.at(indices)

        def read(part: int, places: Any) -> Batch:
            return self._sources[part].take(self._elements(part, numbers[places]))

        return by_owner(parts, read) | {SOURCE: parts}

    def prepare(self, indices: np.ndarray) -> Take:
        """A function that gives the mixture's elements for slices of `indices`.

        Each part has a fixed cost for each read, so small batches are merged several at once.
        """
        parts, numbers = self._schedule.at(indices)
        places = {part: np.flatnonzero(parts == part) for part in np.unique(parts).tolist()}
        takes = {
            part: self._sources[part].prepare(self._elements(part, numbers[own]))
            for part, own in places.items()
        }
        ready: dict[int, Batch] = {}  # each is handed out once, so its arrays need no copy

        def merge(start: int, stop: int) -> Batch:
            merged = {n: np.empty((stop - start, *v.shape[1:]), v.dtype) for n, v in self._empty}
            for part, own in places.items():
                low, high = own.searchsorted([start, stop]).tolist()
                for first in range(low, high, self._together):
                    some = slice(first, min(first + self._together, high))
                    rows = own[some] - start
                    for name, values in takes[part](some).items():
                        merged[name][rows] = values
            return merged | {SOURCE: parts[start:stop].copy()}

        def take(wanted: slice) -> Batch:
            if batch := ready.pop(wanted.start, None):
                return batch
            start, size = wanted.start, wanted.stop - wanted.start
            stop = min(start + max(self._together // size, 1) * size, len(indices))
            merged = merge(start, stop)
            first, *later = (
                {name: values[at : at + size] for name, values in merged.items()}
                for at in range(0, stop - start, size)
            )
            ready.update(zip(range(start + size, stop, size), later, strict=True))
            return first

        return take

    def _elements(self, part: int, numbers: np.ndarray) -> np.ndarray:
        """Which of a part's elements are these of its draws."""
        epochs, places = np.divmod(numbers, len(self._sources[part]))
        for epoch in np.unique(epochs).tolist():
            places[epochs == epoch] = self._epoch(part, epoch)(places[epochs == epoch])
        return places

    def _order_of_epoch(self, part: int, epoch: int) -> Callable[[np.ndarray], np.ndarray]:
        """The order of a part's elements in one of its epochs.

        No two parts share an epoch's number, or those of equal length would go in step.
        """
        order = dataclasses.replace(self.order, epoch=epoch * len(self._sources) + part)
        return order.over(self._sources[part])


def _checked_weights(given: Any, parts: tuple[Data, ...]) -> list[float]:
    weights = list(given) if isinstance(given, Iterable) else []
    are_numbers = all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in weights)
    if len(weights) != len(parts) or not are_numbers or not any(weights):
        raise JobError(
            f"`weights` must be {len(parts)} numbers, one for each part, 0 or more and not all 0; "
            f"not {given!r:.200}."
        )
    for place, part in enumerate(parts):
        if weights[place] and not len(part):
            raise JobError(f"Part {place} of the mixture has a weight, but no elements: {part!r}")
    return [float(weight) for weight in weights]


def _check_alike(parts: tuple[Data, ...]) -> None:
    if any(part.manifest.layout.has_lanes for part in parts):
        raise JobError(
            "Windows cannot be mixed, as each lane goes on in the next. Write the parts with "
            "`samples`."
        )
    first, *others = map(_traits, parts)
    if repr(SOURCE) in first:
        raise JobError(
            f"A mixture adds `{SOURCE}` to each element, so no feature may have that name. Leave "
            "it out with `open(..., features=)`."
        )
    for place, other in enumerate(others, 1):
        for what in first | other:
            ours, theirs = first.get(what, "absent"), other.get(what, "absent")
            if ours != theirs and not _is_grown(ours, theirs):
                raise JobError(
                    f"Parts 0 and {place} of the mixture differ: {what} is {ours!s:.150} in one, "
                    f"and {theirs!s:.150} in the other. They need the same features, shapes, "
                    "tokenizer and vocabularies; `transform.reuse` gives a job those of another."
                )


def _is_grown(ours: object, theirs: object) -> bool:
    """Whether one vocabulary is the start of the other, as `capacity` lets it grow."""
    if not (isinstance(ours, tuple) and isinstance(theirs, tuple)):
        return False
    return ours[: len(theirs)] == theirs[: len(ours)]


def _traits(part: Data) -> dict[str, object]:
    """What gives a part's values their form and their meaning, apart from scales."""
    decoders = part.datasets.decoders
    traits: dict[str, object] = {}
    for name, values in part[:0].items():
        traits[repr(name)] = f"{values.dtype} {list(values.shape[1:])}"
        if (decoder := decoders.get(source_of(name, decoders))) is None:
            continue
        traits[f"the vocabulary of {name!r}"] = decoder.spec.vocabulary
        traits[f"the number of slots of {name!r}"] = decoder.feature.stored.depth
        traits[f"the alphabet of {name!r}"] = decoder.settings.grammar
        if keys := decoder.tokenize:
            traits["the tokenizer"] = part.manifest.tokenizer_sha256 or keys.by
    return traits
