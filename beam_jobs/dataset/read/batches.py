"""One epoch, as one rank sees it. Any step can be computed without those before it."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs.dataset.layouts.elements import Batch, ElementSource, Take, element
from beam_jobs.dataset.read.arguments import whole_number
from beam_jobs.errors import DataError, JobError
from beam_jobs.transforms.sequence.permutation import Permutation, ShardMix

if TYPE_CHECKING:
    from beam_jobs.dataset.read.mixture import Draws
    from beam_jobs.dataset.read.opening import Data

_MOST_STEPS = 64  # that a planner prepares at once
_GROWTH = 4


@dataclass(frozen=True)
class EpochOrder:
    """Which element stands at each place of an epoch."""

    shuffle: int | None
    epoch: int
    mix_shards: int | None

    @classmethod
    def of(cls, shuffle: Any, epoch: Any, mix_shards: Any) -> "EpochOrder":
        if shuffle is True or shuffle is np.True_:
            raise JobError(
                "`shuffle` takes a seed, such as shuffle=0, so that all ranks and a resumed run "
                "agree on the order. `epoch` gives each epoch another."
            )
        is_stored = shuffle is None or shuffle is False or shuffle is np.False_
        if is_stored and mix_shards is not None:
            raise JobError("`mix_shards` is a way to shuffle: give a seed too, as in shuffle=0.")
        return cls(
            None if is_stored else whole_number("shuffle", shuffle),
            whole_number("epoch", epoch, least=0),
            None if mix_shards is None else whole_number("mix_shards", mix_shards, least=1),
        )

    def over(self, source: ElementSource) -> Callable[[np.ndarray], np.ndarray]:
        if self.shuffle is None:
            return np.asarray
        if self.mix_shards is None:
            return Permutation(len(source), (self.shuffle, self.epoch))
        return ShardMix(source.shard_lengths, self.mix_shards, (self.shuffle, self.epoch))


@dataclass(frozen=True, repr=False)
class Batches:
    """The batches that `Data.batches` gives. It has a length, and can be indexed and iterated."""

    data: "Data | Draws"
    size: int | None  # of a global batch; None where a window is the step
    order: EpochOrder
    shard: tuple[int, int]
    start: int
    drop_last: bool

    def __post_init__(self) -> None:
        if self.data.manifest.layout.has_lanes:
            if self.size is not None or self.order.shuffle is not None:
                raise JobError(
                    "A window is already a step, whose lanes go on in the next: give no batch size "
                    "and no `shuffle`. For shuffled batches, write the dataset with `samples`."
                )
            self.data.manifest.layout.lanes(*self.shard)
        else:
            _check_batches(self.size, len(self.data), self.shard[1], self.drop_last)
        if not 0 <= self.start <= self._epoch_length:
            raise JobError(f"start={self.start} is outside the {self._epoch_length} steps.")

    def __len__(self) -> int:
        return self._epoch_length - self.start

    def __getitem__(self, step: int) -> Batch:
        if not -len(self) <= operator.index(step) < len(self):
            raise IndexError(f"There are {len(self)} steps, from 0; not {step}.")
        batch = self._planner.read(self.start + operator.index(step) % len(self))
        return element(batch, 0) if self.size is None else batch

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        own = {"shard": self.shard, "start": self.start, "drop_last": self.drop_last}
        named = (f"{name}={value}" for name, value in (vars(self.order) | own).items())
        return f"{self.data!r}.batches({self.size}, {', '.join(named)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @functools.cached_property
    def _epoch_length(self) -> int:
        whole, rest = divmod(len(self.data), self.size or 1)
        return whole + bool(rest and not self.drop_last)

    @functools.cached_property
    def _planner(self) -> "Planner":
        source = self.data.source(*self.shard)
        element_at, count = self.order.over(source), len(source)
        size, (rank, world) = (self.size, self.shard) if self.size else (1, (0, 1))

        def indices_of(steps: range) -> np.ndarray:
            return element_at(
                np.concatenate([_part(n * size, size, count, rank, world) for n in steps])
            )

        return Planner(source, indices_of, self._epoch_length, size // world)


def _part(first: int, size: int, count: int, rank: int, world: int) -> np.ndarray:
    """A rank's places in the global batch at `first`. Of a short one, the first ranks get more.

    >>> [_part(8, size=8, count=13, rank=rank, world=2).tolist() for rank in (0, 1)]
    [[8, 9, 10], [11, 12]]
    """
    share, rest = divmod(min(size, count - first), world)
    start = first + rank * share + min(rank, rest)
    return np.arange(start, start + share + (rank < rest))


def _check_batches(size: int | None, count: int, world: int, drop_last: bool) -> None:
    if size is None:
        raise JobError("`batches` needs the size of a batch, as in batches(256).")
    if size % world:
        raise JobError(
            f"{world} ranks cannot share a batch of {size} equally. The size is that of the global "
            "batch, and must be a multiple of their number."
        )
    if 0 < count % size < world and not drop_last:
        raise JobError(
            f"The last batch has {count % size} of {count:,} elements, too few for {world} ranks, "
            "and one without a step would stall the others. Pass drop_last=True."
        )


class Planner:
    """Prepares several steps at once where they are asked for in a regular order.

    Finding and parsing a batch takes many array operations, whose fixed cost is more than that of
    its rows. A loop asks for each step in turn, and one of a loader's n workers for every n-th.
    The plan is only a cache, so threads may race to replace it.
    """

    def __init__(
        self,
        source: ElementSource,
        indices_of: Callable[[range], np.ndarray],
        length: int,
        share: int,
    ) -> None:
        """Plans for `length` steps, of which all but the last have `share` elements."""
        self._source, self._indices_of = source, indices_of
        self._length, self._share = length, share
        self._most = max(min(source.most_prepared // share, _MOST_STEPS), 1)
        self._plan: tuple[range, Take | None] = (range(-1, 0), None)

    def read(self, step: int) -> Batch:
        steps, take = self._plan
        if not (take and step in steps):
            steps, take = self._plan = self._next_plan(steps, step)
        if not take:
            return self._source.take(self._indices_of(steps))
        start = steps.index(step) * self._share
        return take(slice(start, start + self._share))

    def _next_plan(self, last: range, step: int) -> tuple[range, Take | None]:
        stride = max(step - last[-1], 1)
        goes_on = step == last[-1] + last.step and last[0] >= 0
        steps = range(step, self._length, stride)[: min(_GROWTH * len(last), self._most)]
        if goes_on and len(steps) > 1:
            with contextlib.suppress(DataError):  # it is for the step that has the damage
                return steps, self._source.prepare(self._indices_of(steps))
        return steps[:1], None
