"""What Arrow cannot be left to parse: spacing, stray quotes, and lines that are no sound rows.

Its own `invalid_row_handler` fails on a row that is not UTF-8, and knows no line numbers.
"""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.formats.csv.dialect import CsvDialect
from beam_jobs.inputs.formats.csv.head import agree, kinds, share_values
from beam_jobs.inputs.formats.lines import Chunk, RowSeparator, Scanner, too_long
from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.cells import mask
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

_PLAIN_QUOTES = "If quotes are plain text in this file, set `input.quoting: false`"
_UNQUOTED: dict[str, Any] = {"key": "input.quoting", "guess": False}
_MERGERS_CHECKED = 100  # in a chunk
_QUOTE, _LF, _CR, _SPACE = b'"\n\r '
_TAIL_BYTES = 64
_ODD_QUOTES = re.compile(rb'"(?<!"")(?:"")*(?!")')
# Blank rows stay with the row above them, which may then prove to be the file's last.
_BEFORE_ROW = rb"(?=[ \t,;|]{0,9999}[^\r\n\x1a \t,;|])"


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


@dataclass(frozen=True)
class _QuotedRows(RowSeparator):
    """Rows whose quoted fields may hold line ends."""

    delimiter: bytes
    longest_field: int

    def first_start(self, scanner: Scanner, start: int, stop: float) -> int | None:
        """The start of the first row outside quotes whose separator begins in a range of the file.

        A line is outside quotes if the next quote cannot close a field, or is too far away. Were
        that wrong, the rows before it would end inside quotes, which stops the job.
        """
        while (line := super().first_start(scanner, start, stop)) is not None:
            quote = scanner.find(_ODD_QUOTES, line, line + self.longest_field)
            if not quote or quote[1] not in self.delimiter + b" \r\n\x1a":
                return line
            start = quote[0]
        return None


def rows_of(dialect: CsvDialect, head: str) -> RowSeparator:
    """Where a file's rows begin. A file without a quote in its head seldom has long fields."""

    def last_start(data: bytes) -> int:
        return _last_row_start(unpad(data, dialect), dialect.delimiter, dialect.has_quotes)

    separator = re.compile(dialect.newline + _BEFORE_ROW)
    if not dialect.has_quotes:
        return RowSeparator(separator, last_start)
    is_quoted = dialect.quoting or '"' in head[len(dialect.preamble) :]
    longest_field = limits.FIELD_BYTES if is_quoted else limits.MIB
    return _QuotedRows(separator, last_start, dialect.delimiter.encode(), longest_field)


def _last_row_start(data: bytes, delimiter: str, has_quotes: bool) -> int:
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


def unpad(data: bytes, dialect: CsvDialect) -> bytes:
    """Moves an opening quote in front of its padding, since Arrow sees none after a space."""
    if not dialect.is_padded or not dialect.has_quotes or b' "' not in data:
        return data
    mark = re.escape(dialect.delimiter.encode())
    field = rb"(?:^|(?<=[" + mark + rb'\r\n]))( *)"([^"]*(?:""[^"]*)*(?:"|\Z))'
    return re.sub(field, rb'"\1\2', data)


def without_spacing(data: bytes, dialect: CsvDialect) -> bytes:
    """Leaves one space between aligned columns, and none at either end of a line."""
    if not dialect.is_aligned:
        return unpad(data, dialect)
    quotes = Quotes(b"\n" + data + b"\n", " ", dialect.has_quotes)
    codes, spaces = quotes.codes, quotes.delimiters()
    firsts, lasts = spaces[codes[spaces - 1] != ord(" ")], spaces[codes[spaces + 1] != ord(" ")]
    is_kept = np.ones(len(codes), bool)
    is_kept[spaces] = False
    is_kept[firsts] = ~np.isin(codes[[firsts - 1, lasts + 1]], list(b"\r\n")).any(axis=0)
    return codes[is_kept][1:-1].tobytes()


def check_quotes(chunk: Chunk, dialect: CsvDialect, places: list[int], path: str) -> list[int]:
    """Refuses quotes that merge rows, and gives the rows in which they garble a wanted cell."""
    data = chunk.data

    def refuse(position: int, problem: str) -> DataError:
        line = chunk.line(data.count(dialect.newline, 0, position))
        return DataError(f"{path}, {line}: a quote opens a field {problem}.", **_UNQUOTED)

    quotes = Quotes(data, dialect.delimiter)
    garbled = quotes.garbled()
    if (position := quotes.unclosed(garbled)) is not None:
        cause = 'The file is cut, or a quote in the text is not doubled ("", never \\")'
        if quotes.ends_inside and not chunk.is_last and not dialect.quoting:
            cause += ". If the field is over 1 MiB long, set `input.quoting: true`"
        raise refuse(position, f"and is not closed at the field's end. {cause}. {_PLAIN_QUOTES}")
    is_trusted = dialect.quoting or (dialect.header or "").startswith('"')
    if not is_trusted and len(dialect.names) > 1:
        for start, stop in quotes.rows_of_full_lines(len(dialect.names))[:_MERGERS_CHECKED]:
            if _are_rows(data[start:stop].decode(errors="replace"), dialect):
                advice = f"{_PLAIN_QUOTES}; if those lines are one value, `true`"
                raise refuse(start, f"and takes in lines that look like rows. {advice}")
    starts = garbled[0]
    if not len(starts):
        return []
    offsets, marks = quotes.row_offsets(), quotes.delimiters()
    rows = np.searchsorted(offsets, starts, side="right") - 1
    fields = np.searchsorted(marks, starts) - np.searchsorted(marks, offsets[rows])
    return list(rows[np.isin(fields, places)])


def _are_rows(text: str, dialect: CsvDialect) -> bool:
    mark = re.escape(dialect.delimiter)
    if re.search(rf'(?m)(^|{mark})"[^"\n]*{mark}[^"\n]*"({mark}|\r?$)', text):
        return False  # its writer does quote, or that delimiter would be a field's end
    lines = text.replace('"', "").split("\n")
    first, *others = (kinds(line.split(dialect.delimiter)) for line in lines)
    is_prose = dialect.delimiter + " " in text and not dialect.is_padded and "n" not in first
    return not is_prose and all(
        agree(first, other) or share_values(first, other) for other in others
    )


def sift(
    chunk: Chunk, dialect: CsvDialect, garbled: list[int], fewest_fields: int, path: str
) -> tuple[np.ndarray, pa.Array, dict[int, Fault]]:
    """The bytes of the sound rows; each row's place among them, or null; and the others' faults.

    A blank line is no row.
    """
    data, width = chunk.data, len(dialect.names)
    quotes = Quotes(data, dialect.delimiter, dialect.has_quotes)
    offsets = quotes.row_offsets()
    rows = from_flat_bytes(quotes.codes, offsets)
    newlines = np.flatnonzero(quotes.codes == ord(dialect.newline))
    lines = np.searchsorted(newlines, offsets[:-1])
    if (is_long := np.diff(offsets) > limits.FIELD_BYTES).any():
        raise too_long(path, chunk.line(lines[is_long.argmax()]), limits.FIELD_BYTES)
    fields = np.diff(np.searchsorted(quotes.delimiters(), offsets)) + 1

    mark, empty = f"\\x{ord(dialect.delimiter):02x}", r'[ \t]*(" *")?[ \t]*'
    is_row = ~_matches(rows, rf"^{empty}({mark}{empty})*\x1a?[\r\n]*$") | (width == 1)
    is_header = _repeats_header(rows, dialect)
    if (lacking := np.where(fields >= fewest_fields, width - fields, 0).clip(0)).any():
        rows, fields = _lengthened(rows, dialect.delimiter, lacking), fields + lacking
    fits = fields == width
    if dialect.has_spare_field:
        fits &= _matches(rows, rf"{mark}{empty}[\r\n]*$")
    is_good = is_row & fits & ~is_header
    is_good[garbled] = False

    faults, numbers = {}, np.cumsum(is_row) - 1
    for row in np.flatnonzero(is_row & ~is_good):
        expected = width - dialect.has_spare_field * (fields[row] == width)
        reason = f"has {fields[row]} field{'s' * int(fields[row] != 1)}, not {expected}"
        if is_header[row]:
            reason = "repeats the header"
        elif fits[row]:
            reason = f"has text after a closing quote. {_PLAIN_QUOTES}"
        elif fields[row] > expected:
            reason += f"; a value that holds {dialect.delimiter!r} needs quotes"
        # The line is not shown, since it holds columns that the job leaves out.
        remedy = _UNQUOTED if fits[row] and not is_header[row] else {}
        faults[int(numbers[row])] = Fault(
            None, None, f"{chunk.line(lines[row])} {reason}", **remedy
        )
    places = pa.array((np.cumsum(is_good) - 1)[is_row], mask=~is_good[is_row])
    return flat_bytes(rows.filter(is_good))[0], places, faults


def _matches(rows: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(rows, pattern))


def _repeats_header(rows: pa.Array, dialect: CsvDialect) -> np.ndarray:
    if not dialect.header or len(dialect.names) == 1:
        return np.zeros(len(rows), bool)
    header = without_spacing(dialect.header.encode(errors="surrogateescape"), dialect)
    spellings = [bom + header + end for bom in (b"", BOM_UTF8) for end in (b"", b"\n", b"\r\n")]
    return mask(pc.is_in(rows, pa.array(spellings, rows.type)))


def _lengthened(rows: pa.Array, delimiter: str, fields: np.ndarray) -> pa.Array:
    mark, end, gap = (pa.scalar(text, rows.type) for text in (delimiter, "\n", ""))
    bare = pc.replace_substring_regex(rows, r"[\r\n]+$", "")
    return pc.binary_join_element_wise(bare, pc.binary_repeat(mark, fields), end, gap)
