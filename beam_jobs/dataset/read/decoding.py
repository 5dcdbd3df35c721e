"""From loaded values, or a model's guesses of them, back to strings, times and raw units."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import config, storage
from beam_jobs.config.rows import TOKEN, Tokenize
from beam_jobs.dataset import statistics, text
from beam_jobs.dataset.encoder import spec_of
from beam_jobs.dataset.layouts.base import source_of
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.statistics import Statistics
from beam_jobs.errors import JobError, suggest
from beam_jobs.transforms.encodings.columns import join_keys
from beam_jobs.transforms.encodings.specs import FeatureSpec

SeriesKeys = Callable[[np.ndarray], Sequence[Sequence[str | bytes]]]  # the key of each series id


@dataclass(frozen=True)
class _Shared:
    """What the decoders of one dataset have in common."""

    folder: str
    manifest: Manifest
    series_keys: SeriesKeys | None

    @functools.cached_property
    def by_series(self) -> pa.Table:
        return statistics.read_series(storage.join(self.folder, self.manifest.transform))


@dataclass(frozen=True)
class Decoder:
    """Undoes one feature's transform, as far as that can be done."""

    name: str
    feature: Feature
    settings: config.Feature  # the defaults for a flag, or an output of a preprocessing_fn
    learned: Statistics
    tokenize: Tokenize | None  # if it is made of the job's tokens
    shared: _Shared

    @property
    def is_time(self) -> bool:
        return self.settings.dtype == "timestamp" and not self.settings.calendar

    @property
    def has_token_numbers(self) -> bool:
        """Whether its integers are as they came from `tokenize`."""
        keys, settings = self.tokenize, self.settings
        return bool(
            keys and not (keys.gives_text or settings.encode or settings.scale or settings.log)
        )

    @functools.cached_property
    def spec(self) -> FeatureSpec:
        source, definition = self.feature.target_of or self.name, self.learned.definition
        if not definition:
            return self.settings.encoding
        spec = spec_of(self.shared.manifest, source, definition)
        # Where all elements are treated alike, any number of them can be decoded.
        if not (spec.needs_moments and spec.is_rescaled) and spec.shape is None:
            spec = dataclasses.replace(spec, raw_shape=(), series_inputs=())
        is_by_series = spec.series_inputs and self.learned.mean
        return self.learned.restore(spec, self.shared.by_series if is_by_series else None)

    def decode(self, values: Any, series_id: Any = None) -> np.ndarray:
        """Turns loaded values back into strings, times or raw units.

        `values` have the feature's shape, behind any leading axes; `series_id` has the first.
        """
        spec = self.spec
        values = np.asarray(values, object if self.feature.dtype == "string" else None)
        if self.has_token_numbers:
            return text.to_text(self.shared.folder, self.shared.manifest, values)
        if spec.learns_vocabulary or (spec.needs_moments and not spec.scaling):
            raise JobError(f"decode: the dataset had no rows to fit {self.name!r} on.")
        leading = values.shape[: max(values.ndim - len(spec.loaded_shape), 0)]
        if values.shape[len(leading) :] != spec.loaded_shape:
            raise JobError(
                f"decode: the last axes of {self.name!r} must be {list(spec.loaded_shape)}, but "
                f"the values have the shape {list(values.shape)}."
            )
        series = self._series(series_id, leading) if spec.series_inputs else None
        decoded = spec.invert(values.reshape(math.prod(leading), *spec.natural_shape), series)
        return decoded.reshape(leading + decoded.shape[1:])

    def _series(self, ids: Any, leading: tuple[int, ...]) -> np.ndarray:
        """Each row's place in the statistics. Padding, with the id -1, takes the overall ones."""
        keys_of = self.shared.series_keys
        if ids is None or keys_of is None:
            raise JobError(f"decode: {self.name!r} is scaled by series, so pass `series_id` too.")
        ids = np.asarray(ids)
        if ids.ndim > len(leading) or any(
            n not in (1, m) for n, m in zip(ids.shape, leading, strict=False)
        ):
            raise JobError(
                f"decode: `series_id` has the shape {list(ids.shape)}, which is not how the shape "
                f"of the values starts: {list(leading)}."
            )
        distinct, which = np.unique(ids, return_inverse=True)
        places = np.full(len(distinct), -1)
        if columns := list(zip(*keys_of(distinct[distinct >= 0]), strict=True)):
            wanted = join_keys([pa.array(each, pa.large_binary()) for each in columns])
            # The few wanted keys are hashed, and not the many known ones.
            known = self.shared.by_series[statistics.KEY]
            found = pc.index_in(known, wanted).fill_null(-1).to_numpy()
            places[found[found >= 0] + (distinct < 0).sum()] = np.flatnonzero(found >= 0)
        rows = places[which].reshape(ids.shape + (1,) * (len(leading) - ids.ndim))
        return np.broadcast_to(rows, leading).reshape(-1)

    def text(self, loaded: np.ndarray) -> str:
        """An encoded row in words, with its strings in quotes."""
        return self.spec.words(np.asarray(loaded))

    def spell(self, values: np.ndarray, ids: np.ndarray) -> str:
        """The tokens of consecutive steps as the text that they came from. Padding gives none."""
        decoded = self.decode(values[ids >= 0])
        if self.has_token_numbers:
            return decoded.item()
        between = " " if self.tokenize and self.tokenize.by == "words" else ""
        return between.join(token or "\N{REPLACEMENT CHARACTER}" for token in decoded)

    def is_blank(self, loaded: np.ndarray) -> bool:
        """Whether a row has the value of padding."""
        depth = None if self.feature.is_stored_as_index else self.feature.stored.depth
        return not np.any(loaded if depth is None else loaded != depth)

    def unscaled(self, loaded: np.ndarray, series_id: Any) -> np.ndarray:
        """`decode` for scaled numbers; anything else stays as it is."""
        return np.asarray(self.decode(loaded, series_id)) if self.spec.is_rescaled else loaded


class Decoders(dict[str, Decoder]):
    """The decoder of each feature and target of a dataset, by name."""

    def __init__(
        self, folder: str, manifest: Manifest, series_keys: SeriesKeys | None = None
    ) -> None:
        learned = statistics.read_statistics(storage.join(folder, manifest.statistics))
        shared, listed = _Shared(folder, manifest, series_keys), manifest.job["features"]
        for name, feature in manifest.features.items():
            source = feature.target_of or name
            keys = listed.get(source, {"dtype": "string"} if feature.dtype == "string" else {})
            is_token = source in listed and keys.get("from", [source]) == [TOKEN]
            tokenize = text.keys_of(manifest) if is_token else None
            settings, own = config.Feature.model_validate(keys), learned.get(source, Statistics({}))
            self[name] = Decoder(name, feature, settings, own, tokenize, shared)

    @property
    def without_targets(self) -> list[Decoder]:
        return [each for each in self.values() if not each.feature.target_of]

    @property
    def prose(self) -> Decoder | None:
        """The first decoder whose tokens `spell` can make text of again."""
        for each in self.without_targets:
            if each.has_token_numbers or (each.tokenize and each.feature.vocabulary_size):
                return each
        return None

    def __missing__(self, name: str) -> Decoder:
        if found := self.get(source_of(name, self)):
            return found
        raise JobError(f"The dataset has no feature {name!r}. {suggest(name, self)}")

    def decode(self, name: str, values: Any, series_id: Any = None) -> np.ndarray:
        decoded = self[name].decode(values, series_id)
        return decoded if decoded.ndim else np.array(decoded.item())[()]  # a scalar, such as a str

    def calendar(self, name: str, microseconds: np.ndarray) -> np.ndarray | None:
        """A calendar feature as it is loaded at these times; None for any other."""
        return self[name].spec.of_times(np.asarray(microseconds))


def time_text(microseconds: float) -> str:
    """A time in UTC as ISO 8601 text, without trailing zeros in the fraction.

    >>> time_text(86_400_500_000)
    '1970-01-02T00:00:00.5Z'
    """
    return str(np.datetime64(int(microseconds), "us")).rstrip("0").rstrip(".") + "Z"
