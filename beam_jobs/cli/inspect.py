"""`beam-jobs inspect`."""

import argparse
import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.cli import elements, values
from beam_jobs.cli.tables import feature_table
from beam_jobs.cli.text import byte_size, counted, print_lines, table
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.manifest import Manifest, describe
from beam_jobs.dataset.read import opening
from beam_jobs.dataset.read.decoding import Decoders
from beam_jobs.dataset.read.elements.placement import read_cells
from beam_jobs.dataset.read.lookup import lookup
from beam_jobs.dataset.read.tf_data.snippet import write_snippet
from beam_jobs.errors import JobError


def execute(arguments: argparse.Namespace) -> None:
    folder = storage.absolute(arguments.output)
    manifest = describe(folder)
    split = arguments.split or (TRAIN if TRAIN in manifest.splits else next(iter(manifest.splits)))
    manifest.split(split)
    document: dict[str, Any]
    if arguments.id is not None:
        document = _example(folder, arguments.id, arguments.split)
        lines = _example_lines(folder, manifest, document)
    elif arguments.window is not None:
        data = opening.open(folder, split)
        window = elements.element(data, "windows", arguments.window)
        document = {"split": split} | {
            n: window[n] for n in ("window", "example_id", "reset", "valid")
        }
        lines = elements.window_lines(data, window)
    elif arguments.sample is not None:
        data = opening.open(folder, split)
        sample = elements.element(data, "samples", arguments.sample)
        document = {"split": split, "sample": arguments.sample, "values": sample}
        lines = elements.sample_lines(data, arguments.sample, sample)
    elif arguments.snippet:
        document = {"split": split, "code": write_snippet(folder, manifest, split)}
        lines = iter(document["code"].split("\n"))
    else:
        document = dataclasses.asdict(manifest)
        lines = _summary_lines(folder, manifest, split)
    if arguments.json:
        print(json.dumps(_jsonable(document), allow_nan=False))
    else:
        print_lines(lines)


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biu" or value.dtype.kind == "f" and np.isfinite(value).all()
        return value.tolist() if is_plain else _jsonable(value.tolist())
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _summary_lines(folder: str, manifest: Manifest, split: str) -> Iterator[str]:
    inputs, layout, counts = manifest.inputs, manifest.layout, manifest.row_counts
    others = f" and {inputs.count - 1:,} more" if inputs.count > 1 else ""
    source = f"{inputs.first[0]}{others} ({byte_size(inputs.bytes)})" if inputs.bytes else "no file"
    sums = (
        " + ".join(f"{counts[kind]:,} {kind}" for kind in kinds if kind in counts)
        for kinds in (("read", "inserted"), ("written", "rejected", "filtered", "dropped"))
    )
    ids = manifest.ids
    facts = [
        ("written", manifest.created + (", gzip" if manifest.compression == "gzip" else "")),
        ("input", source),
        ("rows", " = ".join(sums)),
        ("ids", f"{ids.start} to {ids.next - 1}" if ids.next > ids.start else "none"),
    ]
    if manifest.rows.empty:
        facts.append(("empty", f"{counted(manifest.rows.empty, 'source row')} gave no step"))
    if manifest.rows.rejected:
        facts.append(("rejected", storage.join(folder, manifest.rejected)))
    if layout.settings:
        facts.append((layout.name, ", ".join(f"{k} {v}" for k, v in layout.settings.items())))
    yield from (folder, *table(facts, "<<"), "")
    yield from (*_split_table(manifest), "")
    yield from feature_table(layout.element(manifest.features))
    if gaps := list(_gaps(manifest)):
        yield from ("", *table(gaps, "<<<>>"))
    if manifest.split(split).samples:
        data = opening.open(folder, split)
        yield from ("", *elements.sample_lines(data, 0, data[0]))
    if manifest.warnings:
        yield from ("", *(f"warning: {warning}" for warning in manifest.warnings))


def _split_table(manifest: Manifest) -> list[str]:
    columns = {"rows": "rows"} | ({"samples": "samples"} if manifest.samples else {})
    if manifest.windows:
        columns |= {"windows": "records", "spacing": "inter_cursor_space", "dropped": "dropped"}
    rows = [["split", *columns, "shards", "size"]]
    for name, split in manifest.splits.items():
        numbers = [*(getattr(split, key) for key in columns.values()), len(split.shards)]
        size = byte_size(sum(shard.bytes for shard in split.shards))
        rows.append([name, *("" if n is None else f"{n:,}" for n in numbers), size])
    return table(rows, "<" + ">" * (len(columns) + 2))


def _gaps(manifest: Manifest) -> Iterator[tuple[str, ...]]:
    for name, split in manifest.splits.items():
        kinds = {"missing": split.missing, "out of vocabulary": split.out_of_vocabulary}
        for kind, counts in kinds.items():
            for feature, count in counts.items():
                if count:
                    rate = f"{count / (split.rows - split.dropped):.1%}"
                    yield kind, name, feature, counted(count, "row"), rate


def _example(folder: str, example_id: int, split: str | None) -> dict[str, Any]:
    if abs(example_id) >= 2**63:
        raise JobError(f"There is no id {example_id}: ids are 64-bit integers.")
    (example,) = lookup(folder, [example_id])
    if split not in (None, example["split"]):
        raise JobError(f"The id {example_id} is in {example['split']!r}, not in {split!r}.")
    return example


def _example_lines(folder: str, manifest: Manifest, example: dict[str, Any]) -> Iterator[str]:
    split = example["split"]
    # With these any row is a sample, so that a split of short series opens too.
    data = opening.open(folder, split, edges="pad" if manifest.samples else None)
    shard, cell, place = _place_of(folder, manifest, split, example["example_id"])
    stored = read_cells(data.datasets[0], split, shard, np.array([cell]))
    is_valid, series_id = stored.get("valid", [True])[0], stored.get("series_id", [None])[0]
    yield f"example_id {example['example_id']}"
    source = [example["file"], f"row {example['row']}"]
    source += [f"step {example['step']}"] if example.get("step") is not None else []
    facts = [("source", ", ".join(filter(None, source))), ("split", f"{split}, {place}")]
    if not is_valid:
        facts.append(("valid", "no: a target lies past the end of its series, or is made up"))
    yield from (*table(facts, "<<"), "")
    rows = []
    for name, decoder in Decoders(folder, manifest).items():
        value = example["features"][name]
        loaded = np.asarray(value, object if isinstance(value, bytes) else None)
        is_absent = decoder.feature.target_of and not is_valid and decoder.is_blank(loaded)
        text = "(absent)" if is_absent else values.in_full(data, decoder, loaded, series_id)
        rows.append((name, f"{decoder.feature.dtype}{list(decoder.feature.shape) or ''}", text))
    yield from table(rows, "<<<")


def _place_of(folder: str, manifest: Manifest, split: str, example_id: int) -> tuple[int, int, str]:
    """The number of the shard that holds an id, its cell in there, and that place in words."""
    before = 0
    for number, shard in enumerate(manifest.split(split).shards):
        if shard.min_id <= example_id <= shard.max_id:
            cells = read_index(storage.join(folder, shard.index)).cells_of(np.array([example_id]))
            if cells[0] >= 0:
                records, places = manifest.layout.place(cells, shard.records)
                place = tuple(int(each[0]) for each in places)
                return number, cells[0], manifest.layout.place_text(before + records[0], place)
        before += shard.records
    raise KeyError(example_id)
