"""One row's value of a feature, as `inspect` shows it."""

from typing import Any

import numpy as np

from beam_jobs.dataset.read.decoding import Decoder, time_text
from beam_jobs.tools.wording import byte_size

_VALUES_SHOWN = 12
_VALUES_IN_A_CELL = 3
_CHARACTERS_SHOWN = 400
_CELL_WIDTH = 32


def in_full(decoder: Decoder, loaded: np.ndarray, series_id: Any) -> str:
    """What is stored, and what the input said."""
    if decoder.feature.encoding:
        return decoder.spec.explain(loaded)
    if decoder.feature.dtype == "string":
        return _raw(decoder, loaded, series_id, _VALUES_SHOWN)
    stored = _listed(list(loaded.ravel()[: _VALUES_SHOWN + 1]), _VALUES_SHOWN)
    if decoder.has_token_numbers:
        return f"{stored}  ({decoder.decode(loaded).item()!r})"
    if not decoder.settings.scale and not decoder.is_time:
        return stored
    label = "" if decoder.is_time else "raw "
    return f"{stored}  ({label}{_raw(decoder, loaded, series_id, _VALUES_SHOWN)})"


def in_a_cell(decoder: Decoder, loaded: np.ndarray, series_id: Any) -> str:
    """What the input said, short enough for a table."""
    if decoder.feature.encoding:
        text = decoder.text(loaded)
    else:
        text = _raw(decoder, loaded, series_id, _VALUES_IN_A_CELL)
    return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 3]}..."


def quoted(text: str) -> str:
    more = f"... ({byte_size(len(text.encode()))})" if len(text) > _CHARACTERS_SHOWN else ""
    return repr(text[:_CHARACTERS_SHOWN]) + more


def _raw(decoder: Decoder, loaded: np.ndarray, series_id: Any, most: int) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, bytes):
            return quoted(value.decode(errors="backslashreplace"))
        if decoder.is_time:
            return time_text(value)
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    # One more than is shown, so that the list is seen to go on.
    raw = decoder.unscaled(loaded, series_id).ravel()[: most + 1]
    return _listed(list(map(spell, raw.tolist())), most)


def _listed(values: list[Any], most: int) -> str:
    return ", ".join(map(str, values[:most])) + ", ..." * (len(values) > most)
