"""Which bytes of a CSV are inside quotes, by the rules of Arrow's parser, for whole chunks."""

import numpy as np

_QUOTE, _LF, _CR, _SPACE = b'"\n\r '
_TAIL_BYTES = 64


class Quotes:
    """The quoting of `data`, which begins at the start of a row.

    Only runs of an odd number of quotes matter. One at the start of a field opens the field or,
    inside quotes, closes it. One elsewhere closes it or, as in `5" disk`, is plain text: either way
    what follows is outside. So the state is the parity of the first kind since the last of the
    second.
    """

    def __init__(self, data: bytes, delimiter: str, has_quotes: bool = True) -> None:
        self.codes = codes = np.frombuffer(data, np.uint8)
        self._delimiter = ord(delimiter)
        has_quotes = has_quotes and b'"' in data
        quotes = np.flatnonzero(codes == _QUOTE) if has_quotes else np.zeros(0, np.int64)
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        starts, lengths = quotes[firsts], np.diff(firsts, append=len(quotes))
        is_odd, stops = (lengths & 1).astype(bool), starts + lengths
        opens = self._ends_field(codes[starts - 1]) | (starts == 0)
        is_empty = opens & ~is_odd  # such as "" at the start of a field
        self._empty = starts[is_empty], stops[is_empty]
        self._starts, self._stops, toggles = starts[is_odd], stops[is_odd], opens[is_odd]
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

    def garbled(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the quotes of each field start and stop, if more text follows them in it."""
        opening = np.flatnonzero(self._is_inside[1:-1])
        is_field = ~self._is_inside[np.searchsorted(self._starts, self._empty[0])]
        after = stops = np.concatenate([self._stops[opening + 1], self._empty[1][is_field]])
        following = self.codes.take(stops, mode="clip")
        if self._delimiter != _SPACE and (following == _SPACE).any():
            solid = np.append(np.flatnonzero(self.codes != _SPACE), len(self.codes))
            after = solid[np.searchsorted(solid, stops)]
            following = self.codes.take(after, mode="clip")
        goes_on = np.flatnonzero(~self._ends_field(following) & (after < len(self.codes)))
        starts = np.concatenate([self._starts[opening], self._empty[0][is_field]])
        return starts[goes_on], stops[goes_on]

    def unclosed(self, garbled: tuple[np.ndarray, np.ndarray]) -> int | None:
        """Where a quote opens that swallows the lines after it.

        It is never closed, or closed by what is really an inch mark or the opening quote of another
        field, or by one that was meant to be escaped with a backslash.
        """
        starts, stops = garbled
        if len(starts):
            breaks = np.flatnonzero((self.codes == _LF) | (self.codes == _CR))
            spans_lines = np.searchsorted(breaks, starts) < np.searchsorted(breaks, stops)
            if (is_wrong := spans_lines | (self.codes[stops - 2] == ord("\\"))).any():
                return int(starts[is_wrong].min())
        return int(self._starts[-1]) if self.ends_inside else None

    def rows_of_full_lines(self, width: int) -> list[tuple[int, int]]:
        """The rows of several lines that would each have `width` fields, were quotes plain text."""
        breaks = np.flatnonzero(self.codes == _LF)
        if len(self._outside(breaks)) == len(breaks):
            return []
        rows, lines = self.row_offsets(), np.concatenate([[0], breaks + 1, [len(self.codes)]])
        marks = np.diff(np.searchsorted(np.flatnonzero(self.codes == self._delimiter), lines))
        owners = np.searchsorted(rows, lines[:-1], side="right")
        is_odd = (marks != width - 1) & ((marks > 0) | (np.diff(lines) > len("\r\n")))
        full, odd = (np.bincount(owners, flags)[1:] for flags in (marks == width - 1, is_odd))
        return [(rows[row], rows[row + 1]) for row in np.flatnonzero((full > 1) & (odd == 0))]


def last_row_start(data: bytes, delimiter: str, has_quotes: bool) -> int:
    """Where the last row that is not empty starts, so that empty lines at the end stay with it."""
    tail = data[-_TAIL_BYTES:]  # stripping all of it would copy all of it
    kept = len(tail.rstrip(b"\r\n"))
    end = len(data) - len(tail) + kept if kept else len(data.rstrip(b"\r\n"))
    start = data.rfind(b"\n", 0, end) + 1
    start = max(start, data.rfind(b"\r", start, end) + 1)
    last = data.rfind(b'"', 0, start) if has_quotes else -1
    # What follows a lone quote that starts no field is outside, whatever came before.
    if last < 0 or last and data[last - 1] not in b'"\r\n' + delimiter.encode():
        return start
    quotes = Quotes(data[:start], delimiter)
    return int(quotes.row_offsets()[-2]) if quotes.ends_inside else start
