"""The shapes of a sample and of a record. The files beside this one write and read them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs.dataset.damage import require
from beam_jobs.dataset.layouts.base import (
    FLAG,
    NUMBER,
    SEGMENT_COLUMNS,
    PlannedStream,
    RecordLayout,
    SplitPlan,
    with_axes,
)
from beam_jobs.dataset.layouts.draft import ShardDraft
from beam_jobs.dataset.layouts.elements import ElementSource, StoredRows, check_series_ids
from beam_jobs.dataset.layouts.figures import Figure
from beam_jobs.dataset.layouts.samples import spans
from beam_jobs.dataset.manifest import Feature, Samples, Split
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError, suggest
from beam_jobs.transforms.sequence import cursors
from beam_jobs.transforms.sequence.samples import Cut, Sampler

if TYPE_CHECKING:
    from beam_jobs.dataset.read.opening import Data

# The entry of a record that marks made-up values, and its bit for an inserted row that has any.
MADE_UP = "valid"  # no feature can have this name
TEXT_BOUNDS = np.dtype("<u4")  # a text value has a start and a stop of this type


@dataclass(frozen=True)
class SampleLayout(RecordLayout):
    samples: Samples
    are_inserted_made_up: bool = False  # in format 2, whose bits do not cover inserted rows

    name = "samples"
    place_format = "position {}"

    @property
    def cut(self) -> Cut:
        own = self.samples
        return Cut(own.context, own.horizon, own.shift, own.stride, own.edges, own.across_series)

    @property
    def coming(self) -> tuple[str, ...]:
        """The features that also come as `future_NAME`."""
        return (*self.samples.future, *self.samples.known) if self.samples.horizon else ()

    @property
    def reader_keys(self) -> dict[str, Any]:
        return vars(self.cut) | {"future": self.samples.future, "known": self.samples.known}

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (self.samples.context,)

    @property
    def companions(self) -> dict[str, Feature]:
        return {"example_id": NUMBER, "reset": FLAG, "valid": FLAG}

    @property
    def cells_per_record(self) -> int:
        return self.samples.record_rows

    def write_shard(self, shard: ShardDraft) -> tuple[int, bytes]:
        from beam_jobs.dataset.layouts.samples import writing

        return writing.write_shard(self, shard)

    def finish_splits(
        self,
        splits: Mapping[str, Split],
        parts: Mapping[str, Iterable[bytes]],
        save: Callable[[str, bytes], str],
    ) -> tuple[dict[str, Split], list[str]]:
        from beam_jobs.dataset.layouts.samples import writing

        return writing.add_tables(self, splits, parts, save)

    def open(
        self,
        datasets: Sequence[Dataset],
        split: str,
        features: Sequence[str] | None,
        batch_major: bool,
        cut: Mapping[str, Any],
        lanes: slice | None,
    ) -> list[ElementSource]:
        from beam_jobs.dataset.layouts.samples.cutting import sample_sources

        return [*sample_sources(datasets, split, features, cut)]

    def stored(self, dataset: Dataset, split: str) -> StoredRows:
        from beam_jobs.dataset.layouts.samples.stored import SplitRows

        return SplitRows([dataset], self, split)

    def verify_splits(
        self, splits: Mapping[str, Split], stored: Mapping[str, Any], series: int
    ) -> None:
        tables = {name: rows.span_table() for name, rows in stored.items()}
        for name, sampler in self.samplers(tables).items():
            split, table = splits[name], tables[name]
            where = f"The table {split.spans}"
            check_series_ids(table["series_id"], series, where)
            require((np.diff(table["segment"]) >= 0).all(), f"{where} has series out of order.")
            require(
                len(sampler) == split.samples,
                f"{name} gives {len(sampler)} samples, but the manifest has {split.samples}.",
            )

    def draw_element(self, data: "Data", number: int) -> Iterable[Figure]:
        from beam_jobs.dataset.layouts.samples import drawing

        return drawing.draw_sample(self.samples, data, number)

    def draw_split(self, data: "Data") -> Iterable[Figure]:
        from beam_jobs.dataset.layouts.samples import drawing

        return drawing.draw_split(self.samples, data)

    def plan(self, streams: Mapping[str, PlannedStream]) -> tuple[dict[str, SplitPlan], list[str]]:
        from beam_jobs.dataset.layouts.samples import drawing

        tables = {
            n: {"segment": each.segments, "rows": each.lengths} for n, each in streams.items()
        }
        samplers, plans = self.samplers(tables), {}
        for name, stream in streams.items():
            sampler, is_first = samplers[name], not self.earlier_splits(name)
            count = (
                len(sampler) * stream.growth
                if len(stream.lengths)
                else stream.rows // self.cut.stride
            )
            figures = list(drawing.draw_planned(name, sampler, stream)) if is_first else []
            plans[name] = SplitPlan(
                self.grid(name, stream.rows), figures, {"samples": round(count)}
            )
        is_whole = all(stream.rows == stream.lengths.sum() for stream in streams.values())
        return plans, self.check_samples(samplers) if is_whole else []

    def recut(self, keys: Mapping[str, Any], features: Mapping[str, Feature]) -> "SampleLayout":
        """With a reader's own `keys`. A feature that it lists under one leaves the job's other."""
        future, known = keys.get("future", ()), keys.get("known", ())
        if both := [name for name in future if name in known]:
            raise JobError(
                f"{both[0]!r} is in `future` and in `known`: it is a label or it is not."
            )
        kept: dict[str, Any] = {
            "future": tuple(name for name in self.samples.future if name not in known),
            "known": tuple(name for name in self.samples.known if name not in future),
        }
        layout = replace(self, samples=replace(self.samples, **(kept | dict(keys))))
        own = dict.fromkeys(name for name, feature in features.items() if not feature.target_of)
        for key, names in (("future", future), ("known", known)):
            for unknown in (name for name in names if name not in own):
                raise JobError(
                    f"{key}: there is no feature {unknown!r}. {suggest(str(unknown), own)}"
                )
        for name in (*layout.coming, "example_id", "valid") if layout.samples.horizon else ():
            if f"future_{name}" in features:
                raise JobError(
                    f"The dataset has a feature 'future_{name}', so that name is not free for the "
                    f"future of {name!r}. Leave it out of `future`, or use horizon=0."
                )
        return layout

    def counts(self, split: Split) -> dict[str, int | None]:
        return {"samples": split.samples}

    @property
    def settings(self) -> dict[str, Any]:
        idle = () if self.samples.horizon else ("horizon", "shift")
        return {
            k: value for k, value in vars(self.cut).items() if k not in idle and value is not False
        }

    @property
    def manifest_keys(self) -> dict[str, Any]:
        return {"windows": None, "samples": self.samples}

    def element(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        coming = {name: features[name] for name in self.coming if name in features}
        coming |= {"example_id": NUMBER, "valid": FLAG}
        future = {f"future_{name}": feature for name, feature in coming.items()}
        ahead = with_axes((self.samples.horizon,), future) if self.samples.horizon else {}
        segments = with_axes(self.cell_shape, SEGMENT_COLUMNS) if self.samples.across_series else {}
        return segments | super().element(features) | ahead | {"series_id": NUMBER}

    def earlier_splits(self, split: str) -> tuple[str, ...]:
        """The splits that a context may reach back into, the nearest first."""
        order = self.samples.time_order
        return order[: order.index(split)][::-1] if split in order else ()

    def samplers(self, tables: Mapping[str, spans.Table]) -> dict[str, Sampler]:
        samplers = {}
        for name in tables:
            names = (name, *(self.earlier_splits(name) if self.cut.reaches_back else ()))
            ages = range(len(names))[::-1]
            series = spans.series_of([tables[names[age]] for age in ages], ages)
            samplers[name] = Sampler(self.cut, series)
        return samplers

    def check_samples(self, samplers: Mapping[str, Sampler]) -> list[str]:
        """Raises if padding would leave most rows unused. Gives warnings of series without one."""
        cut, rows = self.cut, sum(int(each.lengths.sum()) for each in samplers.values())
        unused = sum(each.rows_after_last for each in samplers.values())
        if cut.edges == "pad" and cut.stride <= cut.context + cut.horizon and 2 * unused > rows:
            raise JobError(
                f"With `stride: {cut.stride}` and `edges: pad`, {unused:,} of the {rows:,} rows "
                "would be in no sample: a series' first sample ends on its first row, and the next "
                "one a stride later. For whole series with padding use `samples.pack: single` or "
                "`best_fit`, or else lower `stride`."
            )
        return [
            f"In {name!r}, {each.too_short:,} of {np.count_nonzero(each.lengths):,} series "
            f"{'is' if each.too_short == 1 else 'are'} too short for a sample, which needs "
            f"{cut.rows_needed:,} rows; the longest has {int(each.lengths.max()):,}. "
            "Lower `context` or `horizon`, or use `edges: pad`."
            for name, each in samplers.items()
            if each.too_short
        ]

    def entries(self, features: Mapping[str, Feature]) -> dict[str, tuple[np.dtype, int]]:
        """What a record holds, in order: each entry's type, and how many values a row has."""
        ids = np.dtype(self.samples.id_dtype).newbyteorder("<")
        bits = np.dtype("u1"), cursors.ceil_div(len(self.samples.made_up), 8)
        own = {name: packing(f) for name, f in features.items() if not f.target_of}
        return own | {"example_id": (ids, 1), MADE_UP: bits}

    def row_bytes(self, features: Mapping[str, Feature], text_bytes: Mapping[str, float]) -> float:
        return sum(
            dtype.itemsize * count + (features[n].dtype == "string") * text_bytes.get(n, 0)
            for n, (dtype, count) in self.entries(features).items()
            if n in features
        )


def blank(feature: Feature) -> int:
    """The stored number that padding holds."""
    return feature.stored.depth or 0


def packing(feature: Feature) -> tuple[np.dtype, int]:
    """The type in which a record holds a feature, and how many values of it a row has.

    Values have a fixed width, so that a reader finds a row without parsing those before it.
    """
    stored = feature.stored
    if stored.dtype == "string":
        return TEXT_BOUNDS, 2 * stored.size
    depth = 1 if feature.dtype == "bool" else stored.depth
    dtype = np.dtype(stored.dtype) if depth is None else np.min_scalar_type(depth)
    return dtype.newbyteorder("<"), stored.size
