"""`beam-jobs inspect`."""

import argparse
import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.cli.grid import grid
from beam_jobs.cli.tables import feature_table
from beam_jobs.cli.text import byte_size, counted, print_lines, table
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset.manifest import Manifest, describe
from beam_jobs.dataset.read.lookup import lookup, read_record
from beam_jobs.dataset.read.placement import place_of, written_layout
from beam_jobs.dataset.read.readable import Decoder, read_decoders, time_text
from beam_jobs.dataset.read.snippet import write_snippet
from beam_jobs.errors import JobError

_VALUES_SHOWN = 12
_CHARACTERS_SHOWN = 400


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
        document = _window(folder, manifest, split, arguments.window)
        lines = _window_lines(manifest, document)
    elif arguments.snippet:
        document = {"split": split, "code": write_snippet(folder, manifest, split)}
        lines = iter(document["code"].split("\n"))
    else:
        document = dataclasses.asdict(manifest)
        lines = _summary_lines(folder, manifest)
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


def _summary_lines(folder: str, manifest: Manifest) -> Iterator[str]:
    rows, inputs = manifest.rows, manifest.inputs
    others = f" and {inputs.count - 1:,} more" if inputs.count > 1 else ""
    facts = [
        ("written", manifest.created + (", gzip" if manifest.compression == "gzip" else "")),
        ("input", f"{inputs.first[0]}{others} ({byte_size(inputs.bytes)})"),
        (
            "rows",
            f"{rows.read:,} read = {rows.written:,} written + {rows.rejected:,} rejected + "
            f"{rows.dropped:,} dropped",
        ),
        ("ids", f"{manifest.ids.start} to {manifest.ids.next - 1}"),
    ]
    if rows.rejected:
        facts.append(("rejected", storage.join(folder, manifest.rejected)))
    if manifest.windows:
        settings = dataclasses.asdict(manifest.windows).items()
        facts.append(("windows", ", ".join(f"{key} {value}" for key, value in settings if value)))
    yield from (folder, *table(facts, "<<"), "")
    yield from (*_split_table(manifest), "")
    yield from feature_table(manifest.features, manifest.cell_shape)
    if gaps := list(_gaps(manifest)):
        yield from ("", *table(gaps, "<<<>>"))
    if manifest.warnings:
        yield from ("", *(f"warning: {warning}" for warning in manifest.warnings))


def _split_table(manifest: Manifest) -> list[str]:
    counts = ["rows", "windows", "spacing", "dropped"] if manifest.windows else ["rows"]
    rows = [["split", *counts, "shards", "size"]]
    for name, split in manifest.splits.items():
        numbers = [split.rows, split.records, split.inter_cursor_space, split.dropped]
        size = byte_size(sum(shard.bytes for shard in split.shards))
        rows.append([name, *(f"{n:,}" for n in (*numbers[: len(counts)], len(split.shards))), size])
    return table(rows, "<" + ">" * (len(counts) + 2))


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
    record, cell = place_of(folder, manifest, split, example["example_id"])
    place = f"window {record}, t{cell[0]}, b{cell[1]}" if cell else f"record {record}"
    is_valid = "valid" not in manifest.cell_features or bool(
        read_record(folder, manifest, split, record)["valid"][cell]
    )
    yield f"example_id {example['example_id']}"
    facts = [("source", f"{example['file']}, row {example['row']}"), ("split", f"{split}, {place}")]
    if not is_valid:
        facts.append(("valid", "no: a target lies past the end of its series"))
    yield from (*table(facts, "<<"), "")
    rows = []
    for name, decoder in read_decoders(folder, manifest).items():
        value = example["features"][name]
        loaded = np.asarray(value, object if isinstance(value, bytes) else None)
        is_absent = decoder.feature.target_of and not is_valid and _is_blank(decoder, loaded)
        text = "(absent)" if is_absent else _value_text(decoder, loaded)
        shape = list(decoder.feature.shape) or ""
        rows.append((name, f"{decoder.feature.dtype}{shape}", text))
    yield from table(rows, "<<<")


def _is_blank(decoder: Decoder, loaded: np.ndarray) -> bool:
    return not any(decoder.slots(loaded) if decoder.feature.encoding else loaded.flat)


def _value_text(decoder: Decoder, loaded: np.ndarray) -> str:
    encoding, settings = decoder.feature.encoding, decoder.settings
    if encoding == "positional":
        return decoder.text(loaded)
    if encoding:
        slots = [slot for own in decoder.slots(loaded) for slot in own]
        where = f"  (slot{'s' * (len(slots) > 1)} {_listed(slots)})" if slots else ""
        return decoder.text(loaded) + where
    # One more than is shown, so that the list is seen to go on.
    values, raw = (each.ravel()[: _VALUES_SHOWN + 1] for each in (loaded, decoder.unscaled(loaded)))
    if decoder.feature.dtype == "string":
        return _listed([_quoted(value) for value in values])
    if settings.dtype == "timestamp":
        return f"{_listed(list(values))}  ({_listed(list(map(time_text, raw)))})"
    if settings.scale:
        return f"{_listed(list(values))}  (raw {_listed([f'{value:.6g}' for value in raw])})"
    return _listed(list(values))


def _quoted(value: bytes) -> str:
    text = value.decode(errors="backslashreplace")
    more = f"... ({byte_size(len(value))})" if len(text) > _CHARACTERS_SHOWN else ""
    return repr(text[:_CHARACTERS_SHOWN]) + more


def _listed(values: list[Any]) -> str:
    return ", ".join(map(str, values[:_VALUES_SHOWN])) + ", ..." * (len(values) > _VALUES_SHOWN)


def _window(folder: str, manifest: Manifest, split: str, number: int) -> dict[str, Any]:
    if manifest.windows is None:
        raise JobError(f"{folder} has no windows: each record is one row. See one with --id.")
    stored = read_record(folder, manifest, split, number)
    flags = {name: stored[name].astype(bool) for name in ("reset", "valid")}
    return {"split": split, "window": number, "example_id": stored["example_id"], **flags}


def _window_lines(manifest: Manifest, window: dict[str, Any]) -> Iterator[str]:
    ids, reset, valid = window["example_id"], window["reset"], window["valid"]
    layout = written_layout(manifest, window["split"])
    yield (
        f"example_id in window {window['window']} of {window['split']} "
        f"(0 to {layout.windows - 1}): {counted(layout.time_depth, 'step')} down, "
        f"{counted(layout.batch_size, 'lane')} across, {layout.spacing:,} apart"
    )
    yield from ("", *grid(ids, reset, valid), "")
    yield (
        f"  * reset ({reset.sum():,})   . padding ({(ids < 0).sum():,})   "
        f"! not valid, as a target is absent ({((ids >= 0) & ~valid).sum():,})"
    )
