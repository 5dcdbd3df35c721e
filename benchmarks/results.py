"""One line of the report, and how it is judged."""

import math
from dataclasses import dataclass

HEADER = "| Measure | Figures | Result | Must | Aim | Verdict |\n|---|---|--:|--:|--:|---|"


@dataclass(frozen=True)
class Target:
    is_floor: bool
    must: float
    aim: float | None

    def verdict(self, value: float) -> str:
        def reaches(bound: float) -> bool:
            return value >= bound if self.is_floor else value <= bound

        if math.isnan(value):
            return "too short to tell"
        if not reaches(self.must):
            return "**missed**"
        if self.aim is None:
            return "met"
        return "met, aim too" if reaches(self.aim) else "met, aim missed"


def at_least(must: float, aim: float | None = None) -> Target:
    return Target(True, must, aim)


def at_most(must: float, aim: float | None = None) -> Target:
    return Target(False, must, aim)


@dataclass(frozen=True)
class Result:
    measure: str
    figures: str
    value: float
    target: Target | None = None
    unit: str = "x"

    def markdown(self) -> str:
        judged = ["", "", ""]
        if target := self.target:
            sign = "≥" if target.is_floor else "≤"
            bounds = [f"{sign} {b:g}{self.unit}" if b else "" for b in (target.must, target.aim)]
            judged = [*bounds, target.verdict(self.value)]
        cells = [self.measure, self.figures, number(self.value) + self.unit, *judged]
        return f"| {' | '.join(cells)} |"


def number(value: float) -> str:
    if math.isnan(value):
        return "?"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def marginal(extra: float, seconds: float, fixed_seconds: float) -> float:
    """Extra work over extra time; NaN where noise has swallowed the extra time."""
    return extra / (seconds - fixed_seconds) if seconds > fixed_seconds else math.nan
