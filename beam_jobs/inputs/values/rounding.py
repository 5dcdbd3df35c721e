"""How much float32 changes a column's values, beside how much they vary in the whole input."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from beam_jobs.errors import DataError

_TOLERATED_DEVIATIONS = 0.01


@dataclass(frozen=True, slots=True)
class Rounding:
    setting: str
    source: str
    count: int
    mean: float
    squares: float  # summed squared distances from the mean
    error: float  # the most that a value has moved

    @classmethod
    def of(cls, setting: str, source: str, wide: np.ndarray, narrow: np.ndarray) -> "Rounding":
        """Measures the rounding of some finite values.

        They are measured from the first, so that a constant has no spread at all.
        """
        moved = wide - narrow
        error = max(moved.max(), -moved.min())
        above = np.subtract(wide, wide[0], out=moved)
        total = above.sum()
        squares = np.einsum("i,i", above, above) - total * total / len(wide)
        numbers = (wide[0] + total / len(wide), max(squares, 0), error)
        return cls(setting, source, len(wide), *map(float, numbers))

    def merge(self, other: "Rounding") -> "Rounding":
        count, step = self.count + other.count, other.mean - self.mean
        mean = self.mean + step * other.count / count
        squares = self.squares + other.squares + step * step * self.count * other.count / count
        error = max(self.error, other.error)
        return Rounding(self.setting, self.source, count, mean, squares, error)

    @property
    def deviation(self) -> float:
        return float(np.sqrt(self.squares / self.count))

    def is_visible(self, deviation: float = 0) -> bool:
        """Whether the error matters beside the values' own deviation, or a larger `deviation`."""
        return 0 < max(self.deviation, deviation) * _TOLERATED_DEVIATIONS < self.error


def merged(roundings: Iterable[Rounding]) -> tuple[Rounding, ...]:
    """Merges the roundings into one for each column of each feature."""
    found: dict[tuple[str, str], Rounding] = {}
    for each in roundings:
        key = each.setting, each.source
        found[key] = found[key].merge(each) if key in found else each
    return tuple(found.values())


def check(
    roundings: Iterable[Rounding], earlier: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Stops if float32 is too coarse for a column, given all its values. Gives their deviations.

    A few rows may vary little by chance, so those in `earlier` count where they are larger.
    """
    deviations = dict(earlier or {})
    for found in merged(roundings):
        name = f"{found.setting}/{found.source}"
        deviation = max(found.deviation, deviations.get(name, 0))
        if found.is_visible(deviation):
            anew = "" if earlier is None else " The transform must then be fitted anew."
            raise DataError(
                f"{found.setting}: float32 keeps about 7 digits, and would change values of the "
                f"column {found.source!r} by up to {found.error:.3g}, where their deviation is "
                f"only {deviation:.3g}. Set `dtype: float64`, or `int64` for whole numbers.{anew}"
            )
        # The last digits depend on how the input was cut into tasks.
        deviations[name] = float(f"{deviation:.3g}")
    return deviations
