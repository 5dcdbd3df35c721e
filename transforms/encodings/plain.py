"""Values without an encoding: text as it is, and numbers that may be filled and scaled."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.encodings.moments import Moments
from beam_jobs.transforms.encodings.specs import (
    MADE_UP_FILLS,
    MISSING_TEXT,
    FeatureSpec,
    Scaling,
    Tensor,
)

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.stacks import Stack

_PIXEL_RANGE = 255
_FLOAT32_STEP = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, kw_only=True)
class Text(FeatureSpec):
    keys = ("fill",)

    @property
    def is_copied(self) -> bool:
        return not self.flag_missing

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        return plain_text(values)

    def encode_text(self, text: pa.Array) -> np.ndarray:
        return text.fill_null(b"").to_numpy(zero_copy_only=False)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        return np.frompyfunc(lambda text: text.decode(errors="surrogateescape"), 1, 1)(loaded)


def plain_text(text: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.where(text == MISSING_TEXT, b"", text)


@dataclass(frozen=True, kw_only=True)
class Numbers(FeatureSpec):
    source = "number"
    keys = ("scale", "scale_by", "log", "fill", "format", "decode", "resize", "max_length")

    scale: str | None = None
    log: bool = False

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        return {"scale": options.scale, "log": options.log}

    def problems(self) -> Iterator[str]:
        if self.fill == "mean" and not self.loaded_dtype.startswith("float"):
            yield f"a mean is no {self.dtype}; give `fill` a value, or add `scale`"
        if self.log and isinstance(self.fill, int | float) and not self.fill > -1:
            yield f"with `log`, `fill` must be over -1, not {self.fill}"

    @property
    def needs_moments(self) -> bool:
        return self.scale not in (None, "unit") or self.fill in MADE_UP_FILLS

    @property
    def needs_percentiles(self) -> bool:
        return self.scale == "quantile"

    @property
    def is_rescaled(self) -> bool:
        return bool(self.scale or self.log)

    @property
    def is_standardized(self) -> bool:
        return self.scale not in (None, "unit") and not self.log

    @property
    def has_rules(self) -> bool:
        return self.log

    @property
    def loaded_dtype(self) -> str:
        return "float32" if self.is_rescaled else self.dtype

    @property
    def is_copied(self) -> bool:
        changes = self.is_rescaled or self.fill is not None or self.max_length
        return not changes and self.raw_dtype == self.dtype

    @property
    def pixel_dtype(self) -> str | None:
        narrow = "uint8" if self.is_read_from_bytes else self.raw_dtype
        is_widened = narrow in ("uint8", "uint16") and self.loaded_dtype not in (narrow, "bool")
        is_simple = self.fill is None and not self.log and not self.series_inputs
        return (
            narrow if is_widened and is_simple and self.raw_shape and not self.max_length else None
        )

    @property
    def pixel_divisor(self) -> int | None:
        return _PIXEL_RANGE if self.pixel_dtype and self.scale == "unit" else None

    @property
    def _has_origin(self) -> bool:
        """Whether values may be so large beside their spread that a mean would lose digits."""
        return self.is_standardized and self.raw_dtype in ("int64", "float64")

    def measured(self, values: np.ndarray) -> np.ndarray:
        return np.log1p(values, dtype=np.float64) if self.log else values

    def scaling_of(
        self, moments: Moments, tails: np.ndarray | None = None, borrows: bool = True
    ) -> Scaling:
        # Where even a value's distance from the minimum might overflow, precision is no concern.
        has_room = (moments.low.dtype.kind == "f") | (moments.span < 2.0**62)
        origin = np.where(has_room & self._has_origin, moments.low, 0)
        low = (moments.low - origin).astype(np.float64)
        mean = low + moments.mean_above_low
        if self.scale == "z_score":
            centre, unit = mean, moments.deviation
        elif self.scale == "min_max":
            centre, unit = low, moments.span
        elif tails is not None:
            centre, unit = tails.mean(axis=-1) - origin, np.ptp(tails, axis=-1) / 2
            # A feature that is nearly always the same has no distance between its percentiles.
            unit = np.where(unit > 0, unit, moments.span / 2)
        else:
            centre, unit = -origin.astype(np.float64), np.full_like(mean, self._fixed_unit)
        if borrows:
            unit = np.where(unit > 0, unit, unit[-1])
        fill = mean if self.loaded_dtype.startswith("float") else mean.round()
        return Scaling(origin, fill, centre, np.where(unit > 0, unit, 1.0))

    @property
    def _fixed_unit(self) -> float:
        return float(_PIXEL_RANGE) if self.scale == "unit" else 1.0

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        """Fills and scales the values in the graph. Scaling is done in float64."""
        import tensorflow as tf

        takes_mean = self.fill in MADE_UP_FILLS
        if missing is not None and not takes_mean:
            values = tf.where(missing, np.asarray(self.fill).astype(self.dtype), values)
        if not self.is_rescaled:
            values = tf.cast(values, self.dtype)
            if takes_mean:
                values = tf.where(missing, tf.cast(stack.scaling("fill"), self.dtype), values)
            return values
        if self._has_origin:  # taken off while integers are exact: float64 would round 2**60 + 1
            values -= tf.cast(stack.scaling("origin"), values.dtype)
        values = tf.cast(values, tf.float64)
        if self.log:
            values = tf.math.log1p(values)
        if takes_mean:
            values = tf.where(missing, stack.scaling("fill"), values)
        if self.log:
            values = stack.finite(values, "with `log`, each value must be over -1")
        if not self.needs_moments:
            return tf.cast(values / self._fixed_unit, tf.float32)
        return tf.cast((values - stack.scaling("centre")) / stack.scaling("unit"), tf.float32)

    def encode_numbers(
        self, values: np.ndarray, missing: np.ndarray | None, series: np.ndarray | None
    ) -> np.ndarray:
        origin, fill, centre, unit = self._scaling_for(series)
        if missing is not None and self.fill is not None and self.fill not in MADE_UP_FILLS:
            values, missing = np.where(missing, np.asarray(self.fill, self.dtype), values), None
        if not self.is_rescaled:
            filled = (
                values if missing is None else np.where(missing, fill.astype(self.dtype), values)
            )
            return filled.astype(self.dtype)
        values = self.measured(values - origin if self._has_origin else values).astype(np.float64)
        filled = values if missing is None else np.where(missing, fill, values)
        return ((filled - centre) / unit).astype(np.float32)

    def _scaling_for(self, series: np.ndarray | None) -> Scaling:
        """The scaling of each row's series, or the one of all rows."""
        if self.scaling is None:
            return Scaling(*np.array([0, 0, 0, self._fixed_unit]).reshape(4, 1, 1))
        rows = series if series is not None and self.series_inputs else slice(-1, None)
        return Scaling(*(part[rows] for part in self.scaling))

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        if not self.is_rescaled:
            return loaded
        shape = self.raw_shape if self.scaling else ()
        origin, _, centre, unit = (part.reshape(-1, *shape) for part in self._scaling_for(series))
        raw = loaded * unit + centre + origin
        # Rounding leaves a zero as some 1e-8 of the mean, which would read as a real value.
        raw = np.where(np.abs(raw) < _FLOAT32_STEP * np.abs(origin + centre), 0, raw)
        return np.expm1(raw) if self.log else raw
