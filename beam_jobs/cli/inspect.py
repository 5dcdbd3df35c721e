"""`beam-jobs inspect`: shows what a dataset holds."""

import argparse
import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.cli.terminal import (
    feature_table,
    figure_lines,
    listed,
    print_lines,
    quoted,
    split_table,
    table,
)
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset.manifest import Manifest, describe
from beam_jobs.dataset.read import opening
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.read.decoding import Decoder, time_text
from beam_jobs.dataset.read.lookup import find_rows, lookup
from beam_jobs.dataset.read.snippet import write_snippet
from beam_jobs.errors import JobError
from beam_jobs.tools import wording
from beam_jobs.tools.wording import counted

_FLAGS = {"rows": "--id", "windows": "--window", "samples": "--sample"}
_VALUES_SHOWN = 12


def execute(arguments: argparse.Namespace) -> None:
    folder = storage.absolute(arguments.output)
    manifest = describe(folder)
    split = arguments.split or (TRAIN if TRAIN in manifest.splits else next(iter(manifest.splits)))
    manifest.split(split)
    document: dict[str, Any]
    if arguments.id is not None:
        document = _example(folder, arguments.id, arguments.split)
        lines = _example_lines(Datasets(folder), document)
    elif arguments.window is not None:
        data = opening.open(folder, split)
        window = _element(data, "windows", arguments.window)
        names = ("window", "example_id", "reset", "valid")
        document = {"split": split} | {name: window[name] for name in names}
        lines = figure_lines(manifest.layout.draw_element(data, arguments.window))
    elif arguments.sample is not None:
        data = opening.open(folder, split)
        sample = _element(data, "samples", arguments.sample)
        document = {"split": split, "sample": arguments.sample, "values": sample}
        lines = figure_lines(manifest.layout.draw_element(data, arguments.sample))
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


def _element(data: opening.Data, kind: str, number: int) -> dict[str, Any]:
    """The window or sample of this number."""
    if (held := data.manifest.layout.name) != kind:
        raise JobError(f"The dataset has no {kind}, but {held}. See one with {_FLAGS[held]}.")
    if not 0 <= number < len(data):
        raise JobError(f"The split {data.split!r} has {len(data)} {kind}, from 0; not {number}.")
    return data[number]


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
    inputs, layout = manifest.inputs, manifest.layout
    source = inputs.bytes and wording.files(inputs.first[0], inputs.count, inputs.bytes)
    facts = [
        ("written", manifest.created + (", gzip" if manifest.compression == "gzip" else "")),
        ("input", source or "no file"),
        ("rows", wording.row_sums(manifest.row_counts)),
        ("ids", wording.id_range(manifest.ids.start, manifest.ids.next)),
    ]
    facts += [
        ("" if n else "text", line) for n, line in enumerate(wording.about_documents(manifest))
    ]
    if manifest.rows.empty:
        facts.append(("empty", f"{counted(manifest.rows.empty, 'source row')} gave no step"))
    if manifest.rows.rejected:
        facts.append(("rejected", storage.join(folder, manifest.rejected)))
    if layout.settings:
        facts.append((layout.name, wording.settings(layout.settings)))
    if manifest.day and manifest.day.continues:
        note = "the samples that reach into earlier days are not counted here"
        facts.append(("day", f"{manifest.day.number + 1:,} of a chain; {note}"))
    yield from (folder, *table(facts, "<<"), "")
    yield from (*split_table(wording.split_rows(manifest)), "")
    yield from feature_table(layout.element(manifest.features))
    if gaps := [
        (gap.kind, gap.split, gap.feature, counted(gap.rows, "row"), f"{gap.rate:.1%}")
        for gap in wording.gaps(manifest)
    ]:
        yield from ("", *table(gaps, "<<<>>"))
    yield ""
    if manifest.split(split).samples:
        yield from figure_lines(layout.draw_element(opening.open(folder, split), 0))
    yield from (f"warning: {warning}" for warning in manifest.warnings)


def _example(folder: str, example_id: int, split: str | None) -> dict[str, Any]:
    if abs(example_id) >= 2**63:
        raise JobError(f"There is no id {example_id}: ids are 64-bit integers.")
    (example,) = lookup(folder, [example_id])
    if split not in (None, example["split"]):
        raise JobError(f"The id {example_id} is in {example['split']!r}, not in {split!r}.")
    return example


def _example_lines(datasets: Datasets, example: dict[str, Any]) -> Iterator[str]:
    ((split, places, stored),) = find_rows(datasets.first, np.array([example["example_id"]]))
    place = datasets.first.manifest.layout.place_format.format(*(each[0] for each in places))
    is_valid, series_id = stored.get("valid", [True])[0], stored.get("series_id", [None])[0]
    yield f"example_id {example['example_id']}"
    source = [example["file"], f"row {example['row']}"]
    source += [f"step {example['step']}"] if example.get("step") is not None else []
    facts = [("source", ", ".join(filter(None, source))), ("split", f"{split}, {place}")]
    if not is_valid:
        facts.append(("valid", "no: a target lies past the end of its series, or is made up"))
    yield from (*table(facts, "<<"), "")
    rows = []
    for name, decoder in datasets.decoders.items():
        value = example["features"][name]
        loaded = np.asarray(value, object if isinstance(value, bytes) else None)
        is_absent = decoder.feature.target_of and not is_valid and decoder.is_blank(loaded)
        text = "(absent)" if is_absent else _value_text(decoder, loaded, series_id)
        rows.append((name, f"{decoder.feature.dtype}{list(decoder.feature.shape) or ''}", text))
    yield from table(rows, "<<<")


def _value_text(decoder: Decoder, loaded: np.ndarray, series_id: Any) -> str:
    """What is stored of one row's value, and what the input said."""
    if decoder.feature.encoding:
        return decoder.spec.explain(loaded)
    # One more than is shown, so that the list is seen to go on.
    raw = decoder.unscaled(loaded, series_id).ravel()[: _VALUES_SHOWN + 1].tolist()
    if decoder.feature.dtype == "string":
        return listed(
            [quoted(text.decode(errors="backslashreplace")) for text in raw], _VALUES_SHOWN
        )
    stored = listed(list(map(str, loaded.ravel()[: _VALUES_SHOWN + 1])), _VALUES_SHOWN)
    if decoder.has_token_numbers:
        return f"{stored}  ({decoder.decode(loaded).item()!r})"
    if decoder.is_time:
        return f"{stored}  ({listed(list(map(time_text, raw)), _VALUES_SHOWN)})"
    return f"{stored}  (raw {listed(raw, _VALUES_SHOWN)})" if decoder.spec.is_rescaled else stored
