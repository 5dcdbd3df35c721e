"""The records of samples: runs of rows, with every value at a fixed width."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa

from beam_jobs.dataset.layouts.draft import ShardDraft, numbers
from beam_jobs.dataset.layouts.samples import spans
from beam_jobs.dataset.layouts.samples.gathering import HeldEntries, SpanRows
from beam_jobs.dataset.layouts.samples.layout import MADE_UP, TEXT_BOUNDS, SampleLayout
from beam_jobs.dataset.manifest import Feature, Split
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes


def write_shard(layout: SampleLayout, shard: ShardDraft) -> tuple[int, bytes]:
    """Gives the number of the shard's rows, and its spans."""
    size, types = layout.samples.record_rows, layout.entries(shard.features)
    tables, count = [], 0
    for first, stop in shard.chunks():
        start, end = first * size, min(stop * size, shard.grid.length)
        table = shard.read(np.array([start]), np.array([end]))
        ids = numbers(table, "id")
        rows = EncodedRows.of(
            layout, table, shard.encode(table, ids >= 0), shard.made_up, shard.times(table)
        )
        ranges = itertools.pairwise([*range(0, len(ids), size), len(ids)])
        found, records = zip(*(rows.record(slice(*own), types) for own in ranges), strict=True)
        tables += found
        _add_records(shard, records)
        shard.add_ids(ids[None], np.array([start - shard.first * size]))
        count += len(ids)
    return count, spans.to_bytes(spans.join(tables), compressed=False)


def _add_records(shard: ShardDraft, records: Iterable[dict[str, np.ndarray]]) -> None:
    """Adds records to the shard.

    Neighbours whose entries have equal sizes, as most do, are serialized in one call.
    """
    for _, group in itertools.groupby(records, lambda own: [v.size for v in own.values()]):
        alike = list(group)
        columns = {name: listed(np.concatenate([own[name] for own in alike])) for name in alike[0]}
        shard.add_records(columns, len(alike))


@dataclasses.dataclass(frozen=True)
class EncodedRows:
    """Encoded rows, from which records are made."""

    places: spans.Table  # what `spans.of_record` takes
    encoded: Mapping[str, np.ndarray | pa.Array]
    made_up: np.ndarray  # a row's bits

    @classmethod
    def of(
        cls,
        layout: SampleLayout,
        table: pa.Table,
        encoded: Mapping[str, np.ndarray | pa.Array],
        made_up: Callable[[pa.Table, str], np.ndarray],
        times: np.ndarray,
    ) -> "EncodedRows":
        places = {
            name: numbers(table, name) for name in ("id", "segment", "series_id", "continues")
        }
        places["time"] = times
        names = layout.samples.made_up
        marks = {name: made_up(table, name) for name in names if name != MADE_UP}
        if MADE_UP in names:
            marks[MADE_UP] = np.logical_or.reduce([*marks.values()]) & (places["id"] < 0)
        bits = np.zeros((table.num_rows, -(-len(names) // 8)), np.uint8)
        for number, name in enumerate(names):
            bits[:, number // 8] |= marks[name].view(np.uint8) << (number % 8)
        return cls(places, encoded, bits)

    def record(
        self, rows: slice, types: Mapping[str, tuple[np.dtype, int]]
    ) -> tuple[spans.Table, dict[str, np.ndarray]]:
        """The spans of a record with these rows, and its entries."""
        found, lists_ids = spans.of_record({name: v[rows] for name, v in self.places.items()})
        ids, bits = self.places["id"][rows], self.made_up[rows]
        own = {
            "example_id": ids if lists_ids else ids[:0],
            MADE_UP: bits if bits.any() else bits[:0],
        }
        entries = {}
        for name, (dtype, count) in types.items():
            if name in own:
                entries[name] = np.ascontiguousarray(own[name], dtype)
            elif isinstance(values := self.encoded[name], np.ndarray):
                entries[name] = np.ascontiguousarray(values[rows], dtype)
            else:
                entries[name] = text_entry(values[rows.start * count // 2 : rows.stop * count // 2])
        return found, entries

    def held(
        self, layout: SampleLayout, features: Mapping[str, Feature]
    ) -> tuple[SpanRows, np.ndarray]:
        """All rows as one record in memory, to cut samples from; and the time of each span."""
        found, entries = self.record(slice(0, len(self.made_up)), layout.entries(features))
        found |= {"record": np.zeros_like(found["rows"]), "row": offsets(found["rows"])[:-1]}
        held = HeldEntries({name: values.nbytes for name, values in entries.items()})
        for name, values in entries.items():
            held.parts[name][:] = values.reshape(-1).view(np.uint8)
        return SpanRows(layout, features, [found], [0], held), found["time"]


def text_entry(values: pa.Array) -> np.ndarray:
    """Text as bytes: where each value starts and stops among them, then each distinct one."""
    codes = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    _, firsts, which = np.unique(codes.indices.fill_null(-1), True, True)
    kept = np.sort(firsts)  # in the order of their rows, whatever that of the dictionary
    text, bounds = flat_bytes(codes.dictionary.take(codes.indices.take(kept)).fill_null(b""))
    which = kept.searchsorted(firsts)[which]
    pairs = np.stack([bounds[which], bounds[which + 1]], axis=1)
    pairs = (pairs + pairs.size * TEXT_BOUNDS.itemsize).astype(TEXT_BOUNDS)
    return np.concatenate([pairs.reshape(-1).view(np.uint8), text])


def listed(values: np.ndarray) -> tuple[str, np.ndarray]:
    """An entry as the list of a tf.train.Feature: floats as they are, and all else as bytes."""
    if values.dtype == np.float32:
        return "float32", values
    return "uint8", values.reshape(-1).view(np.uint8)


def add_tables(
    layout: SampleLayout,
    splits: Mapping[str, Split],
    parts: Mapping[str, Iterable[bytes]],
    save: Callable[[str, bytes], str],
) -> tuple[dict[str, Split], list[str]]:
    """Joins the spans of each split's shards. Gives the splits with those, and warnings."""
    tables = {name: spans.join([spans.read(part) for part in parts[name]]) for name in splits}
    samplers, result = layout.samplers(tables), {}
    for name, table in tables.items():
        path = save(f"index/{name}.spans.npz", spans.to_bytes(table))
        result[name] = dataclasses.replace(splits[name], samples=len(samplers[name]), spans=path)
    # A day's own rows say little of series that began before it.
    goes_on = any(table["continues"].any() for table in tables.values())
    return result, [] if goes_on else layout.check_samples(samplers)
