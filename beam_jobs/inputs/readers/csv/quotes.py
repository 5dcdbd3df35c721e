"""Which bytes of a CSV are inside quotes, by the rules of Arrow's parser, for whole chunks."""

import numpy as np

_QUOTE, _LF, _CR = b'"\n\r'
_TAIL_BYTES = 64


class Quotes:
    """The quoting of `data`, which begins at the start of a row.

    Only runs of an odd number of quotes matter. One at the start of a field opens the field or,
    inside quotes, closes it. One elsewhere closes it or, as in `5" disk`, is plain text: either way
    what follows is outside. So the state is the parity of the first kind since the last of the
    second.
    """

    def __init__(self, data: bytes, delimiter: str) -> None:
        self.codes = codes = np.frombuffer(data, np.uint8)
        self._delimiter = ord(delimiter)
        quotes = np.flatnonzero(codes == _QUOTE) if b'"' in data else np.zeros(0, np.int64)
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        lengths = np.diff(firsts, append=len(quotes))
        is_odd = (lengths & 1).astype(bool)
        self._starts = quotes[firsts[is_odd]]
        self._stops = self._starts + lengths[is_odd]
        toggles = self._ends_field(codes[self._starts - 1]) | (self._starts == 0)
        count = np.cumsum(toggles)
        since_reset = count - np.maximum.accumulate(np.where(toggles, 0, count))
        self._is_inside = np.concatenate([[False], (since_reset & 1).astype(bool)])

    @property
    def ends_inside(self) -> bool:
        return bool(self._is_inside[-1])

    def _ends_field(self, codes: np.ndarray) -> np.ndarray:
        return (codes == self._delimiter) | (codes == _LF) | (codes == _CR)

    def _outside(self, positions: np.ndarray) -> np.ndarray:
        if not len(self._starts):
            return positions
        return positions[~self._is_inside[np.searchsorted(self._starts, positions)]]

    def delimiters(self) -> np.ndarray:
        return self._outside(np.flatnonzero(self.codes == self._delimiter))

    def row_offsets(self) -> np.ndarray:
        """Where each row starts, and where the last one stops. A row includes its line end."""
        ends = self.codes == _LF
        lone_returns = self.codes == _CR
        lone_returns[:-1] &= ~ends[1:]
        offsets = np.concatenate([[0], self._outside(np.flatnonzero(ends | lone_returns)) + 1])
        return offsets if offsets[-1] == len(ends) else np.append(offsets, len(ends))

    def misquoted(self) -> int | None:
        """Where a quote opens that swallows the lines after it, or would garble its field.

        It is never closed, or closed by what is really the opening quote of another field, or by
        one that was meant to be escaped with a backslash.
        """
        opening = np.flatnonzero(self._is_inside[1:-1])
        following = self.codes.take(self._stops[opening + 1], mode="clip")
        is_tidy = self._ends_field(following) | (following == ord(" "))
        suspects = opening[~is_tidy & (self._stops[opening + 1] < len(self.codes))]
        if len(suspects):
            breaks = np.flatnonzero((self.codes == _LF) | (self.codes == _CR))
            starts, stops = self._starts[suspects], self._starts[suspects + 1]
            spans_lines = np.searchsorted(breaks, starts) < np.searchsorted(breaks, stops)
            if (is_wrong := spans_lines | (self.codes[stops - 1] == ord("\\"))).any():
                return int(starts[is_wrong.argmax()])
        return int(self._starts[-1]) if self.ends_inside else None


def last_row_start(data: bytes, delimiter: str) -> int:
    """Where the last row that is not empty starts, so that empty lines at the end stay with it."""
    tail = data[-_TAIL_BYTES:]  # stripping all of it would copy all of it
    kept = len(tail.rstrip(b"\r\n"))
    end = len(data) - len(tail) + kept if kept else len(data.rstrip(b"\r\n"))
    start = data.rfind(b"\n", 0, end) + 1
    start = max(start, data.rfind(b"\r", start, end) + 1)
    if not start or data.find(b'"', 0, start) < 0:
        return start
    quotes = Quotes(data[:start], delimiter)
    return int(quotes.row_offsets()[-2]) if quotes.ends_inside else start
