"""One window or one sample, as `inspect` shows it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_jobs.cli import values
from beam_jobs.cli.grid import grid
from beam_jobs.cli.text import table
from beam_jobs.dataset.layouts.samples import parts_of
from beam_jobs.dataset.read.opening import Data
from beam_jobs.errors import JobError
from beam_jobs.tools.wording import counted

_FLAGS = {"rows": "--id", "windows": "--window", "samples": "--sample"}
_ROWS_AT_EACH_END = 4
_FEATURES_SHOWN = 6
_LANES_SPELLED = 8


def element(data: Data, kind: str, number: int) -> dict[str, Any]:
    """The window or sample of this number."""
    if (held := data.manifest.layout.name) != kind:
        raise JobError(f"The dataset has no {kind}, but {held}. See one with {_FLAGS[held]}.")
    if not 0 <= number < len(data):
        raise JobError(f"The split {data.split!r} has {len(data)} {kind}, from 0; not {number}.")
    return data[number]


def window_lines(data: Data, window: dict[str, Any]) -> Iterator[str]:
    ids, reset, valid = window["example_id"], window["reset"], window["valid"]
    layout = data.manifest.grid(data.split)
    yield (
        f"example_id in window {window['window']} of {data.split} "
        f"(0 to {layout.windows - 1}): {counted(layout.time_depth, 'step')} down, "
        f"{counted(layout.batch_size, 'lane')} across"
        + ("" if layout.starts else f", {layout.spacing:,} apart")
    )
    yield from ("", *grid(ids, reset, valid), "")
    blank = "padding or inserted" if data.manifest.rows.inserted else "padding"
    yield (
        f"  * reset ({reset.sum():,})   . {blank} ({(ids < 0).sum():,})   "
        f"! not valid, as a target is absent or made up ({((ids >= 0) & ~valid).sum():,})"
    )
    if tokens := data.datasets.decoders.prose:
        lanes = range(min(layout.batch_size, _LANES_SPELLED))
        texts = (tokens.spell(window[tokens.name][:, b], ids[:, b]) for b in lanes)
        yield from ("", *table([(f"b{b}", values.quoted(t)) for b, t in enumerate(texts)], "<<"))


def sample_lines(data: Data, number: int, sample: dict[str, Any]) -> Iterator[str]:
    key = ", ".join(map(repr, data.series_keys(sample["series_id"])[0]))
    yield (
        f"sample {number} of {data.split} (0 to {len(data) - 1}), in raw units: "
        f"series {sample['series_id']}" + (f" ({key})" if key else "")
    )
    decoders = data.datasets.decoders
    names = list(decoders)[:_FEATURES_SHOWN]
    rows = [["", "", "example_id", *names], *_sample_rows(data, sample, names)]
    yield from ("", *table(rows, "<>" + ">" * (len(names) + 1)), "")
    hidden = len(decoders) - len(names)
    more = f"   --json has {hidden:,} more features" if hidden else ""
    yield f"  . absent or inserted   ! not valid{more}"
    if tokens := decoders.prose:
        parts = parts_of(sample, tokens.name)
        yield from ("", *table([(p, values.quoted(tokens.spell(*own))) for p, *own in parts], "<<"))


def _sample_rows(data: Data, sample: dict[str, Any], names: list[str]) -> Iterator[list[str]]:
    def cell(name: str, row: int) -> str:
        if name not in sample:
            return ""
        loaded = np.asarray(sample[name][row, ...])
        return values.in_a_cell(data.datasets.decoders[name], loaded, sample["series_id"])

    for part, valid, ids in parts_of(sample, "valid"):
        prefix = "future_" if part == "future" else ""
        for row in range(len(ids)):
            if not _ROWS_AT_EACH_END <= row < len(ids) - _ROWS_AT_EACH_END:
                marked = "." if ids[row] < 0 else f"{ids[row]}{'' if valid[row] else '!'}"
                cells = (cell(prefix + name, row) for name in names)
                yield [part if row == 0 else "", str(row), marked, *cells]
            elif row == _ROWS_AT_EACH_END:
                yield ["", "...", *[""] * (len(names) + 1)]
