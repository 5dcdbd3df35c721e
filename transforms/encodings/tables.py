"""What was learned, as the graph holds it: one lookup table, and the statistics of each series."""

import functools
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf

from beam_jobs.transforms.arrays.text import WHOLE_WITH_POINT, flat_bytes
from beam_jobs.transforms.encodings import counting
from beam_jobs.transforms.encodings.specs import MISSING_TEXT, FeatureSpec

Specs = Sequence[FeatureSpec]

_UNKNOWN = -1
_MISSING_SLOT = 2**32 - 1


def group_alike(specs: Specs) -> list[list[FeatureSpec]]:
    groups = defaultdict(list)
    for spec in specs:
        groups[spec.likeness].append(spec)
    return list(groups.values())


class _Table(tf.saved_model.experimental.TrackableResource):
    """A `StaticHashTable` whose keys are saved as one long string, and not one by one."""

    def __init__(self, keys: pa.Array, values: np.ndarray) -> None:
        super().__init__()
        self._content = lambda: (*flat_bytes(keys), values)  # hidden from TensorFlow's tracking
        self._shared_name = uuid.uuid4().hex
        self._initialize()

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(
            key_dtype=tf.string, value_dtype=tf.int64, shared_name=self._shared_name
        )

    def _initialize(self) -> tf.Operation:
        data, bounds, values = self._content()
        lengths, slots = (
            tf.cast(each.astype(np.min_scalar_type(each.max())), tf.int64)
            for each in (np.diff(bounds), values)
        )
        starts = tf.cumsum(lengths, exclusive=True)
        keys = tf.raw_ops.Substr(input=data.tobytes(), pos=starts, len=lengths)
        return tf.raw_ops.LookupTableImportV2(
            table_handle=self.resource_handle, keys=keys, values=slots
        )

    def _destroy_resource(self) -> tf.Operation:
        return tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)

    def find(self, keys: tf.Tensor) -> tf.Tensor:
        slots = tf.raw_ops.LookupTableFindV2(
            table_handle=self.resource_handle, keys=keys, default_value=np.int64(_UNKNOWN)
        )
        slots.set_shape(keys.shape)
        return slots


class Tables:
    """`series_keys` are those of the rows of each `series_moments`."""

    def __init__(self, specs: Specs, series_keys: pa.Array | None) -> None:
        self.numbers = {spec.name: number for number, spec in enumerate(specs)}
        self._key_count = 0 if series_keys is None else len(series_keys)
        keys, slots = [], []
        for number, spec in enumerate(specs):
            if spec.vocabulary is not None:
                own = pa.array([*spec.vocabulary, MISSING_TEXT], pa.large_binary())
                keys.append(counting.prefixed(own, number))
                slots.append(np.append(np.arange(len(spec.vocabulary)), _MISSING_SLOT))
        if series_keys is not None:
            keys.append(counting.prefixed(series_keys, len(specs)))
            slots.append(np.arange(len(series_keys)))
        self._table = _Table(pa.concat_arrays(keys), np.concatenate(slots)) if keys else None
        self.resources = [self._table] if self._table else []

        # Variables, since a graph's constants must stay below 2 GB.
        self.by_series: dict[str, tuple[list[tf.Variable], int]] = {}
        for group in group_alike([spec for spec in specs if spec.series_moments]):
            parts = zip(
                *(s.parameters(s.series_moments) for s in group if s.series_moments), strict=True
            )
            variables = [
                tf.Variable(np.concatenate(each).reshape(-1, *group[0].raw_shape), trainable=False)
                for each in parts
            ]
            self.resources += variables
            for place, spec in enumerate(group):
                self.by_series[spec.name] = variables, place * (self._key_count + 1)

    def find(self, prefixes: tf.Tensor | bytes, text: tf.Tensor) -> tf.Tensor:
        assert self._table
        return self._table.find(tf.add(prefixes, text))

    def find_series(self, keys: Sequence[tf.Tensor]) -> tf.Tensor:
        """Each row's place among the series, from its key columns; the last if it is unknown."""
        canonical = []
        for column in keys:
            distinct, places = tf.unique(column)
            whole = tf.strings.regex_replace(distinct, WHOLE_WITH_POINT, r"\1")
            canonical.append(tf.gather(whole, places))
        joined = functools.reduce(lambda a, b: a + counting.KEY_SEPARATOR + b, canonical)
        found = self.find(counting.prefix(len(self.numbers)), joined)
        return tf.where(found < 0, np.int64(self._key_count), found)


@dataclass(frozen=True)
class Stack:
    """Like features that go through the graph as one tensor, `[features, batch, *raw_shape]`."""

    specs: Specs
    tables: Tables
    series: tf.Tensor | None  # each row's place among the series
    is_trusted: bool  # whether the values have been checked, as they are when a job reads them

    def look_up(self, text: tf.Tensor, owners: tf.Tensor | None = None) -> tf.Tensor:
        """Each value's slot: negative if it is unknown, and past any slot if it is missing.

        `owners` has each value's place among the features, if the first axis is not that.
        """
        prefixes = np.array(
            [counting.prefix(self.tables.numbers[s.name]) for s in self.specs], object
        )
        if owners is not None:
            return self.tables.find(tf.gather(prefixes, owners), text)
        return self.tables.find(prefixes.reshape(-1, *[1] * (text.shape.rank - 1)), text)

    def parameters(self) -> list[tf.Tensor]:
        """The `parameters` of each feature, or of each feature and row."""
        first = self.specs[0]
        if first.series_moments:
            starts = np.array([[self.tables.by_series[spec.name][1]] for spec in self.specs])
            rows = tf.add(starts, self.series)
            return [tf.gather(each, rows) for each in self.tables.by_series[first.name][0]]
        parts = zip(*(s.parameters(s.moments) for s in self.specs if s.moments), strict=True)
        return [tf.constant(np.reshape(each, (-1, 1, *first.raw_shape))) for each in parts]
