"""From loaded values, or a model's guesses of them, back to strings, times and raw units."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import config, storage
from beam_jobs.dataset import statistics, tokens
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.statistics import Statistics
from beam_jobs.errors import JobError, suggest
from transforms.features.specs import FeatureSpec
from transforms.features.tokens import join_keys

SeriesKeys = Callable[[np.ndarray], Sequence[Sequence[str]]]  # the key of each series id

_FUTURE = "future_"


def describe_feature(feature: Feature) -> str:
    parts = [feature.encoding] if feature.encoding else []
    if (size := feature.vocabulary_size) is not None:
        parts.append(f"vocabulary of {size:,}")
    if feature.target_of:
        parts = [f"target: {feature.target_of} at +{feature.shift}"]
    return ", ".join(parts)


@dataclass(frozen=True)
class Decoder:
    """Undoes one feature's transform, as far as that can be done."""

    name: str
    feature: Feature
    settings: config.Feature  # the defaults for a flag, or an output of a preprocessing_fn
    learned: Statistics
    read_series: Callable[[], pa.Table]

    @functools.cached_property
    def spec(self) -> FeatureSpec:
        spec = self.learned.restore(self.settings.encoding)
        # Where all elements are treated alike, any number of them can be decoded.
        if (spec.moments and self.settings.scale) or spec.shape is not None:
            raw_shape = tuple(self.learned.definition.get("raw_shape", ()))
            spec = dataclasses.replace(spec, raw_shape=raw_shape)
        if not (self.settings.scale_by and self.settings.scale and spec.moments):
            return spec
        by_key = statistics.series_moments(self.read_series(), self.feature.target_of or self.name)
        return dataclasses.replace(spec, series_moments=by_key)

    def decode(
        self, values: Any, series_id: Any = None, series_keys: SeriesKeys | None = None
    ) -> np.ndarray:
        """`values` have the feature's shape, behind any leading axes; `series_id` has the first."""
        spec, values = self.spec, np.asarray(values, object if self._is_text else None)
        if spec.learns_vocabulary or (spec.needs_moments and not spec.moments):
            raise JobError(f"decode: the dataset had no rows to fit {self.name!r} on.")
        leading = values.shape[: max(values.ndim - len(spec.loaded_shape), 0)]
        if values.shape[len(leading) :] != spec.loaded_shape:
            raise JobError(
                f"decode: the last axes of {self.name!r} must be {list(spec.loaded_shape)}, but "
                f"the values have the shape {list(values.shape)}."
            )
        series = self._series(series_id, series_keys, leading) if spec.series_moments else None
        decoded = spec.invert(values.reshape(math.prod(leading), *spec.natural_shape), series)
        return decoded.reshape(leading + decoded.shape[1:])

    @property
    def _is_text(self) -> bool:
        return self.feature.dtype == "string"

    def _series(self, ids: Any, keys_of: SeriesKeys | None, leading: tuple[int, ...]) -> np.ndarray:
        """Each row's place in the statistics. Padding, with the id -1, takes the overall ones."""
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
            encoded = ([key.encode(errors="surrogateescape") for key in each] for each in columns)
            wanted = join_keys([pa.array(each, pa.large_binary()) for each in encoded])
            # The few wanted keys are hashed, and not the many known ones.
            found = pc.index_in(self.read_series()[statistics.KEY], wanted).fill_null(-1).to_numpy()
            places[found[found >= 0] + (distinct < 0).sum()] = np.flatnonzero(found >= 0)
        rows = places[which].reshape(ids.shape + (1,) * (len(leading) - ids.ndim))
        return np.broadcast_to(rows, leading).reshape(-1)

    def text(self, loaded: np.ndarray) -> str:
        """An encoded row in words, with its strings in quotes."""
        return self.spec.words(np.asarray(loaded))

    def explain(self, loaded: np.ndarray) -> str:
        """`text`, with the slots that are set."""
        return self.spec.explain(np.asarray(loaded))

    def is_blank(self, loaded: np.ndarray) -> bool:
        """Whether a row has the value of padding."""
        depth = None if self.feature.is_stored_as_index else self.feature.stored.depth
        return not np.any(loaded if depth is None else loaded != depth)

    def unscaled(
        self, loaded: np.ndarray, series_id: Any = None, series_keys: SeriesKeys | None = None
    ) -> np.ndarray:
        """`decode` for scaled numbers; anything else stays as it is."""
        return (
            np.asarray(self.decode(loaded, series_id, series_keys))
            if self.settings.scale
            else loaded
        )


class Decoders(Mapping[str, Decoder]):
    """By the name of each feature and target of a dataset."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        learned = statistics.read_statistics(storage.join(folder, manifest.statistics))
        transform = storage.join(folder, manifest.transform)
        read_series = functools.cache(functools.partial(statistics.read_series, transform))
        self._by_name = {}
        for name, feature in manifest.features.items():
            source = feature.target_of or name
            plain = {"dtype": "string"} if feature.dtype == "string" else {}
            settings = config.Feature.model_validate(manifest.job["features"].get(source, plain))
            own = learned.get(source, Statistics({}))
            self._by_name[name] = Decoder(name, feature, settings, own, read_series)

    def __getitem__(self, name: str) -> Decoder:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def _find(self, name: str) -> Decoder:
        if found := self.get(name) or self.get(name.removeprefix(_FUTURE)):
            return found
        raise JobError(f"The dataset has no feature {name!r}. {suggest(name, self)}")

    def decode(
        self, name: str, values: Any, series_id: Any = None, series_keys: SeriesKeys | None = None
    ) -> np.ndarray:
        decoder = self._find(name)
        if tokens.holds_tokens(self._manifest, decoder.name):
            decoded = tokens.to_text(self._folder, self._manifest, np.asarray(values))
        else:
            decoded = decoder.decode(values, series_id, series_keys)
        return decoded if decoded.ndim else np.array(decoded.item())[()]  # a scalar, such as a str

    def calendar(self, name: str, microseconds: np.ndarray) -> np.ndarray | None:
        """A calendar feature as it is loaded at these times; None for any other."""
        return self._find(name).spec.of_times(np.asarray(microseconds))


def time_text(microseconds: float) -> str:
    """
    >>> time_text(86_400_500_000)
    '1970-01-02T00:00:00.5Z'
    """
    return str(np.datetime64(int(microseconds), "us")).rstrip("0").rstrip(".") + "Z"
