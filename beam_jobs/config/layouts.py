"""The sections that say how a stream is cut: `windows` and `samples`."""

from typing import Literal

from pydantic import model_validator

from beam_jobs.config.arrangement import SplitName
from beam_jobs.config.section import Count, MappingOr, Names, Positive, Section

_MOST_WINDOWS = 10**10

PerSplit = MappingOr[dict[SplitName, Positive], Positive]


class Windows(Section):
    batch_size: Positive
    """Cursors over the stream, each one lane of a window."""
    time_depth: Positive
    """Steps that each cursor takes per window."""
    inter_cursor_space: PerSplit | None = None
    """Rows between two cursors; by default they share the stream evenly."""
    end: Literal["pad", "drop", "wrap"] = "pad"
    """What happens where the stream ends."""
    count: PerSplit | None = None
    """Number of windows, for `end: wrap`."""
    align_series: bool = False
    """Pads each series to a multiple of time_depth, so that resets fall only on t = 0."""
    whole_series: bool = False
    """Starts each lane where a series starts, so that none is cut between two lanes."""

    @model_validator(mode="after")
    def _check(self) -> "Windows":
        if self.count is not None and self.end != "wrap":
            raise ValueError("`count` needs `end: wrap`")
        if self.whole_series and (self.end != "pad" or self.inter_cursor_space):
            raise ValueError(
                "`whole_series` places the cursors itself and keeps every row; remove `end` and "
                "`inter_cursor_space`"
            )
        if any(count > _MOST_WINDOWS for count in _values(self.count)):
            raise ValueError(
                f"the limit on `count` is {_MOST_WINDOWS:,}. To train for longer, read the "
                "dataset again"
            )
        spacings = _values(self.inter_cursor_space)
        if any(spacing * self.batch_size >= 2**62 for spacing in spacings):
            raise ValueError("batch_size x inter_cursor_space does not fit a 64-bit position")
        rounds_down = self.align_series and self.end == "drop"
        if rounds_down and any(spacing < self.time_depth for spacing in spacings):
            raise ValueError(
                "with `align_series` and `end: drop`, inter_cursor_space is rounded down to a "
                f"multiple of time_depth; make it at least {self.time_depth}"
            )
        return self


def _values(given: dict[str, int] | int | None) -> list[int]:
    return list(given.values()) if isinstance(given, dict) else [given] if given else []


class Samples(Section):
    context: Positive
    """Rows that a model sees."""
    horizon: Count = 0
    """Rows that it is to predict."""
    future: Names | None = None
    """The labels, which also come as future_NAME; by default all features that are not known."""
    known: Names = ()
    """Features whose future is known. They come as future_NAME, but are no labels."""
    shift: Count = 1
    """Rows from the last context row to the first future row; 0 for action chunks."""
    stride: Positive = 1
    """Keeps every n-th sample of each series."""
    edges: Literal["drop", "pad", "repeat"] = "drop"
    """What becomes of a sample that reaches past its series."""
    across_series: bool = False
    """Treats the whole stream of a split as one series, as language models do."""
    pack: Literal["best_fit", "single"] | None = None
    """Puts whole series in a sample and pads it: as many as fit, or a single one."""

    @model_validator(mode="after")
    def _check(self) -> "Samples":
        for key in ("horizon", "stride", "across_series", "edges") if self.pack else ():
            if getattr(self, key) != Samples.model_fields[key].default:
                raise ValueError(f"`pack` puts each row in exactly one sample; remove `{key}`")
        for name in (name for name in self.known if name in (self.future or ())):
            raise ValueError(f"{name!r} is in `future`, as a label, and in `known`; remove one")
        return self

    @property
    def idle_keys(self) -> list[str]:
        """The keys that are given but have no effect."""
        return [] if self.horizon else sorted({"future", "known", "shift"} & self.model_fields_set)
