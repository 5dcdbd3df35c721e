"""Finds the rows of samples in the shards of a split, or of many splits and days."""

from collections.abc import Sequence

import numpy as np

from beam_jobs.dataset.layouts.elements import Batch
from beam_jobs.dataset.layouts.samples import spans
from beam_jobs.dataset.layouts.samples.gathering import EMPTY, SpanRows
from beam_jobs.dataset.layouts.samples.layout import MADE_UP, SampleLayout
from beam_jobs.dataset.manifest import Stored
from beam_jobs.dataset.records.parsing import Held, find_entries
from beam_jobs.dataset.records.reader import Dataset, Records
from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays.ranges import offsets

_OPTIONAL = ("example_id", MADE_UP)
_HELD = ("rows", "segment", "series_id", "first_id", "id_step")


class ShardEntries:
    """The entries of the records in the shards of several splits, which are numbered through."""

    def __init__(self, parts: Sequence[tuple[Dataset, str]], layout: SampleLayout) -> None:
        self.records = Records(parts)
        features = parts[0][0].manifest.features
        self._types = layout.entries(features)
        self._text = {name for name, feature in features.items() if feature.dtype == "string"}
        self._lists = {
            name: Stored("float32" if dtype == "<f4" else "uint8", ())
            for name, (dtype, _) in self._types.items()
        }
        rows, id_bytes = [], []
        for dataset, name in parts:
            samples, split = dataset.manifest.samples, dataset.manifest.split(name)
            assert samples
            left = split.rows - np.arange(split.records) * samples.record_rows
            rows.append(np.minimum(left, samples.record_rows))
            id_bytes.append(np.full(split.records, np.dtype(samples.id_dtype).itemsize, np.int8))
        self._rows, self.id_bytes = np.concatenate(rows), np.concatenate(id_bytes)
        # Where each entry starts in each record; 0 until that is first read.
        self._places = np.zeros((len(self._rows), len(self._types)), np.int32)

    def find(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.records.read(records, self._find)

    def _find(self, numbers: np.ndarray, held: Held) -> tuple[np.ndarray, np.ndarray]:
        if len(fresh := (self._places[numbers, 0] == 0).nonzero()[0]):
            self._measure(numbers[fresh], Held(held.data, held.starts[fresh], held.stops[fresh]))
        places = self._places[numbers].T
        return held.data, np.where(places > 0, places + held.starts, EMPTY)

    def _measure(self, numbers: np.ndarray, held: Held) -> None:
        """Notes where the entries start, and checks that each holds all of its record's rows."""
        places = np.empty((len(numbers), len(self._types)), np.int32)
        columns = {name: column for column, name in enumerate(self._types)}
        for name, (first, size) in find_entries(held, self._lists).items():
            dtype, count = self._types[name]
            width = self.id_bytes[numbers] if name == "example_id" else count * dtype.itemsize
            spare = size - self._rows[numbers] * width
            is_empty = (size == 0) & (name in _OPTIONAL)
            if not (is_empty | (spare >= 0 if name in self._text else spare == 0)).all():
                raise ValueError(f"a record has too few or too many values of {name!r}")
            places[:, columns[name]] = np.where(is_empty, EMPTY, first - held.starts)
        # The first column comes last, as other threads go by it.
        self._places[numbers, 1:] = places[:, 1:]
        self._places[numbers, 0] = places[:, 0]


def read_spans(dataset: Dataset, name: str, columns: Sequence[str] = _HELD) -> spans.Table:
    """The table of a split, with each span's `record` and its first `row` in that."""
    split, samples = dataset.manifest.split(name), dataset.manifest.samples
    assert samples and split.spans
    table = spans.read(dataset.file(split.spans), columns)
    bounds = offsets(table["rows"])
    table["record"], table["row"] = np.divmod(bounds[:-1], samples.record_rows)
    if bounds[-1] != split.rows or (table["row"] + table["rows"] > samples.record_rows).any():
        raise DataError(f"{dataset.folder}: {split.spans} and the manifest disagree on rows.")
    return {column: spans.narrowed(values) for column, values in table.items()}


class DayRows(SpanRows):
    """The rows of a split in days whose series go on, with those of the splits in `earlier`."""

    def __init__(
        self, days: Sequence[Dataset], layout: SampleLayout, split: str, earlier: Sequence[str] = ()
    ) -> None:
        ages = {name: age for age, name in enumerate((split, *earlier))}
        # Any split may hold the last row of a key, and so decide whether its series goes on.
        is_linked = len(days) > 1
        read = [
            {
                name: read_spans(day, name, (*_HELD, "continues") if is_linked else _HELD)
                for name, info in day.manifest.splits.items()
                if info.rows and (is_linked or name in ages)
            }
            for day in days
        ]
        if is_linked:
            spans.link_days(read, layout.samples.time_order)
        if is_linked and layout.cut.across_series:
            _order_by_key(days[-1], [table for tables in read for table in tables.values()])
        found = [
            (day, name, tables[name])
            for day, tables in zip(days, read, strict=True)
            for name in reversed(ages)
            if name in tables
        ] or [(days[0], split, read_spans(days[0], split))]
        self.parts = [(day, name) for day, name, _ in found]
        tables = [table for _, _, table in found]
        self.span_counts = [len(table["rows"]) for table in tables]
        firsts = offsets([day.manifest.split(name).records for day, name in self.parts])
        for table, first in zip(tables, firsts, strict=False):
            table["record"] = spans.narrowed(table["record"] + first)
        entries = ShardEntries(self.parts, layout)
        self.records = entries.records
        own_ages = [ages[name] for _, name in self.parts]
        super().__init__(layout, days[-1].manifest.features, tables, own_ages, entries)

    def times(self) -> np.ndarray:
        """The time of each span's last row."""
        files = (day.file(day.manifest.split(name).spans or "") for day, name in self.parts)
        return np.concatenate([spans.read(content, ["time"])["time"] for content in files])


def _order_by_key(last_day: Dataset, tables: Sequence[spans.Table]) -> None:
    """Renumbers the segments of linked days into the order that one run would give them."""
    from beam_jobs.dataset import series  # Arrow's import would delay every other first batch
    from beam_jobs.transforms.rows.keys import number_keys
    from beam_jobs.transforms.rows.series import Series

    keys = series.parse(last_day.file(last_day.manifest.series or ""))
    if keys.num_columns and tables:
        _, (ranks,) = number_keys(Series(tuple(keys.column_names)), [keys])
        count = max(int(table["segment"].max()) + 1 for table in tables)
        for table in tables:
            table["segment"] = ranks[table["series_id"]] * count + table["segment"]


class SplitRows(DayRows):
    """The rows of one split by their positions, for `lookup`, `verify` and the report."""

    rows_each = 1

    def __len__(self) -> int:
        return int(self.series.bounds[-1])

    def span_table(self) -> spans.Table:
        return read_spans(*self.parts[0])

    def stored(self, numbers: np.ndarray) -> Batch:
        columns = self.select(numbers, 1, 0, len(self)).read(self.features)
        found = {n: (v(slice(0, len(numbers))) if callable(v) else v) for n, v in columns.items()}
        series_ids = self.table["series_id"][self.series.spans[self.series.places(numbers)]]
        return {n: v[:, 0] for n, v in found.items()} | {"series_id": series_ids.astype(np.int64)}

    def checked_ids(
        self, records: range, positions: np.ndarray, series: int, path: str
    ) -> np.ndarray:
        ids = self.select(positions.reshape(-1), 1, 0, len(self)).ids()
        return ids(slice(0, positions.size)).reshape(positions.shape)
