"""Values without an encoding: text as it is, and numbers that may be filled and scaled."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs.transforms.encodings.moments import Moments
from beam_jobs.transforms.encodings.specs import MADE_UP_FILLS, MISSING_TEXT, FeatureSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.tables import Stack

_PIXEL_RANGE = 255.0
_FLOAT32_STEP = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, kw_only=True)
class Text(FeatureSpec):
    @property
    def is_copied(self) -> bool:
        return not self.flag_missing

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        return plain_text(values)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        return np.frompyfunc(lambda text: text.decode(errors="surrogateescape"), 1, 1)(loaded)


def plain_text(text: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.where(text == MISSING_TEXT, b"", text)


@dataclass(frozen=True, kw_only=True)
class Numbers(FeatureSpec):
    source = "number"
    keys = ("scale", "scale_by", "fill", "format", "decode", "resize", "max_length")

    scale: str | None = None

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        return {"scale": options.scale}

    def problems(self) -> Iterator[str]:
        if self.fill == "mean" and not (self.scale or self.dtype.startswith("float")):
            yield f"a mean is no {self.dtype}; give `fill` a value, or add `scale`"

    @property
    def needs_moments(self) -> bool:
        return self.scale in ("z_score", "min_max") or super().needs_moments

    @property
    def loaded_dtype(self) -> str:
        return "float32" if self.scale else self.dtype

    @property
    def is_copied(self) -> bool:
        changes = self.scale or self.fill is not None or self.max_length
        return not changes and self.raw_dtype == self.dtype

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        """Scales in float64."""
        import tensorflow as tf

        takes_mean = self.fill in MADE_UP_FILLS
        if missing is not None and not takes_mean:
            values = tf.where(missing, np.asarray(self.fill).astype(self.dtype), values)
        if not self.scale:
            if takes_mean:
                values = tf.where(missing, *stack.parameters(), values)
            return tf.cast(values, self.dtype)
        if not self.needs_moments:
            return tf.cast(tf.cast(values, tf.float64) / _PIXEL_RANGE, tf.float32)
        origin, mean, centre, unit = stack.parameters()
        # Integers are measured from the origin while still exact: float64 would round 2**60 + 1.
        values = tf.cast(tf.cast(values, origin.dtype) - origin, tf.float64)
        if takes_mean:
            values = tf.where(missing, mean, values)
        return tf.cast((values - centre) / unit, tf.float32)

    def parameters(self, moments: Moments) -> tuple[np.ndarray, ...]:
        """The mean. To scale: an origin, and from there the mean, what maps to 0 and the unit."""
        if not self.scale:
            mean = moments.mean if self.dtype.startswith("float") else moments.mean.round()
            return (mean.astype(self.dtype),)
        is_float = moments.low.dtype.kind == "f"
        # Where even a value's distance from the minimum might overflow, precision is no concern.
        origin = np.where(is_float | (moments.span < 2.0**62), moments.low + 0, 0)
        low = (moments.low - origin).astype(np.float64)
        mean = low + moments.mean_above_low
        if self.scale == "unit":
            return origin, mean, -origin.astype(np.float64), np.full_like(mean, _PIXEL_RANGE)
        centre, unit = (mean, moments.deviation) if self.scale == "z_score" else (low, moments.span)
        return origin, mean, centre, np.where(unit > 0, unit, 1.0)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        if not self.scale:
            return loaded
        if self.moments is None:
            return loaded.astype(np.float64) * _PIXEL_RANGE
        moments = self.moments
        if series is not None and self.series_moments:
            moments = self.series_moments.take(series)
        origin, _, centre, unit = (
            part.reshape(-1, *self.raw_shape) for part in self.parameters(moments)
        )
        raw = loaded * unit + centre + origin
        # Rounding leaves a zero as some 1e-8 of the mean, which would read as a real value.
        return np.where(np.abs(raw) < _FLOAT32_STEP * np.abs(origin + centre), 0, raw)
