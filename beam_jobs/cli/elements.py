"""One window or one sample, as `inspect` shows it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_jobs.cli import values
from beam_jobs.cli.grid import grid
from beam_jobs.cli.text import counted, table
from beam_jobs.dataset.read.decoding import Decoders
from beam_jobs.dataset.read.elements.placement import written_layout
from beam_jobs.dataset.read.opening import Data
from beam_jobs.errors import JobError
from beam_jobs.tools import prose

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
    layout = written_layout(data.manifest, data.split)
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
    for name in prose.token_features(data.manifest)[:1]:
        lanes = range(min(layout.batch_size, _LANES_SPELLED))
        texts = (prose.spell(data, name, window[name][:, b], ids[:, b]) for b in lanes)
        yield from ("", *table([(f"b{b}", values.quoted(t)) for b, t in enumerate(texts)], "<<"))


def sample_lines(data: Data, number: int, sample: dict[str, Any]) -> Iterator[str]:
    key = ", ".join(map(repr, data.series_keys(sample["series_id"])[0]))
    yield (
        f"sample {number} of {data.split} (0 to {len(data) - 1}), in raw units: "
        f"series {sample['series_id']}" + (f" ({key})" if key else "")
    )
    decoders = Decoders(data.datasets[0].folder, data.manifest)
    names = list(decoders)[:_FEATURES_SHOWN]
    parts = {"context": ""} | ({"future": "future_"} if "future_valid" in sample else {})
    rows = [["", "", "example_id", *names]]
    for part, prefix in parts.items():
        ids, valid = sample[f"{prefix}example_id"], sample[f"{prefix}valid"]
        for row in range(len(ids)):
            if _ROWS_AT_EACH_END <= row < len(ids) - _ROWS_AT_EACH_END:
                rows += [["", "...", *[""] * (len(names) + 1)]] * (row == _ROWS_AT_EACH_END)
                continue
            marked = "." if ids[row] < 0 else f"{ids[row]}{'' if valid[row] else '!'}"
            cells = (
                values.in_a_cell(
                    data, decoders[name], np.asarray(own[row, ...]), sample["series_id"]
                )
                if (own := sample.get(prefix + name)) is not None
                else ""
                for name in names
            )
            rows.append([part * (row == 0), str(row), marked, *cells])
    yield from ("", *table(rows, "<>" + ">" * (len(names) + 1)), "")
    hidden = f"   --json has {len(decoders) - len(names):,} more features" * (
        len(decoders) > len(names)
    )
    yield f"  . absent or inserted   ! not valid{hidden}"
    texts = [
        (
            part,
            values.quoted(
                prose.spell(data, name, sample[prefix + name], sample[f"{prefix}example_id"])
            ),
        )
        for name in prose.token_features(data.manifest)[:1]
        for part, prefix in parts.items()
        if prefix + name in sample
    ]
    if texts:
        yield from ("", *table(texts, "<<"))
