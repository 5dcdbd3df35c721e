"""One row's value of a feature, as `inspect` shows it."""

from typing import Any

import numpy as np

from beam_jobs.cli.text import byte_size
from beam_jobs.dataset.read.decoding import Decoder, time_text
from beam_jobs.dataset.read.opening import Data
from beam_jobs.tools import prose

_VALUES_SHOWN = 12
_VALUES_IN_A_CELL = 3
_CHARACTERS_SHOWN = 400
_CELL_WIDTH = 32


def in_full(data: Data, decoder: Decoder, loaded: np.ndarray, series_id: Any) -> str:
    """What is stored, and what the input said."""
    if decoder.feature.encoding:
        return decoder.explain(loaded)
    if decoder.feature.dtype == "string":
        return _raw(data, decoder, loaded, series_id, _VALUES_SHOWN)
    stored = _listed(list(loaded.ravel()[: _VALUES_SHOWN + 1]), _VALUES_SHOWN)
    if (decoder.feature.target_of or decoder.name) in prose.token_features(data.manifest):
        return f"{stored}  ({str(data.decode(decoder.name, loaded))!r})"
    if not decoder.settings.scale and not _is_time(decoder):
        return stored
    label = "" if _is_time(decoder) else "raw "
    return f"{stored}  ({label}{_raw(data, decoder, loaded, series_id, _VALUES_SHOWN)})"


def in_a_cell(data: Data, decoder: Decoder, loaded: np.ndarray, series_id: Any) -> str:
    """What the input said, short enough for a table."""
    if decoder.feature.encoding:
        text = decoder.text(loaded)
    else:
        text = _raw(data, decoder, loaded, series_id, _VALUES_IN_A_CELL)
    return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 3]}..."


def quoted(text: str) -> str:
    more = f"... ({byte_size(len(text.encode()))})" if len(text) > _CHARACTERS_SHOWN else ""
    return repr(text[:_CHARACTERS_SHOWN]) + more


def _is_time(decoder: Decoder) -> bool:
    return decoder.settings.dtype == "timestamp" and not decoder.settings.calendar


def _raw(data: Data, decoder: Decoder, loaded: np.ndarray, series_id: Any, most: int) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, bytes):
            return quoted(value.decode(errors="backslashreplace"))
        if _is_time(decoder):
            return time_text(value)
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    # One more than is shown, so that the list is seen to go on.
    raw = decoder.unscaled(loaded, series_id, data.series_keys).ravel()[: most + 1]
    return _listed(list(map(spell, raw.tolist())), most)


def _listed(values: list[Any], most: int) -> str:
    return ", ".join(map(str, values[:most])) + ", ..." * (len(values) > most)
