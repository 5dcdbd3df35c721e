"""How text files are written. The reader works that out, and `init` guesses where it would ask."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from beam_jobs.config.input import Input
from beam_jobs.errors import DataError, InputError
from beam_jobs.inputs import Head, InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.csv import head as heads
from beam_jobs.inputs.formats.csv.dialect import CsvDialect, find_dialect, shown_mark
from beam_jobs.inputs.raw import HEAD_BYTES, Request
from beam_jobs.tools.init.guess import Keys

_ROWS = 2000  # that may show a decimal mark
_EVEN = 0.8  # the share of rows with the usual width, from which text is a table
_OTHER_FORMATS = {
    r"(?i)(([#%@\r].*)?\n)*?@(relation|data)\b": "an ARFF or TSF file",
    r"(?i)\W*<(\?xml|!doctype|html)": "XML or HTML",
}
# Of encodings that fit equally well, the first is taken.
_ENCODINGS = (
    *("cp1252", "cp1251", "cp1250", "shift_jis", "gbk", "euc_kr", "big5", "cp1254", "cp1253"),
    *("cp1255", "cp1256", "cp1257", "koi8_r", "euc_jp", "cp874"),
)
_REMARKS = {
    "encoding": "a guess: check that the text below reads right",
    "skip_rows": "check this: a line above the header looks like data",
    "header_rows": "the others hold units or more names",
    "quoting": "a quote here is plain text, as some are never closed",
    "total_row": "the last row is a total; `keep` makes it data",
}


def answer(keys: Keys, question: InputError, files: Sequence[InputFile]) -> bool:
    """Sets the key of `input` that the reader asks for to its likeliest value, if there is one."""
    section, _, key = (question.key or "").partition(".")
    guess = _guess_encoding(files) if key == "encoding" else question.guess
    if section != "input" or key in keys.values or guess is None:
        return False
    keys.set(key, guess, _REMARKS.get(key, "a guess"))
    if key == "columns":
        keys.set("header", True)
    return True


def _guess_encoding(files: Sequence[InputFile]) -> str | None:
    """Guesses the files' encoding from the first words that are not UTF-8.

    Only those words count, since digits and delimiters would drown them.
    """
    import charset_normalizer

    for block in (block for file in files for block in streams.read_blocks(file.path, HEAD_BYTES)):
        whole = block.rpartition(b"\n")[0] if len(block) >= HEAD_BYTES else block
        lines = [line for line in whole.splitlines() if not line.isascii()]
        broken = [line for line in lines if line.decode(errors="ignore").encode() != line]
        if not broken:
            continue
        if 2 * len(broken) < len(lines):
            return "utf-8"  # which makes bad rows of the damaged ones
        words = b" ".join(re.findall(rb"[A-Za-z ]*[\x80-\xff][@-\xff ]*", b"\n".join(broken)))
        fits = [
            (round(match.chaos, 1), -round(match.coherence, 1), place)
            for place, name in enumerate(_ENCODINGS)
            for match in charset_normalizer.from_bytes(words, cp_isolation=[name], threshold=10)
        ]
        return _ENCODINGS[min(fits)[-1]] if fits else None
    return None


def write_dialect(keys: Keys, files: Sequence[InputFile]) -> list[str]:
    """Sets what the CSV `files` agree on. Gives the header's names, which show the rest in each."""
    dialects = list(_dialects(keys, files))
    if not dialects:
        return []
    first = dialects[0]
    has_title = first.skipped_lines and first.preamble.strip('\ufeff\r\n"')
    needed = {"delimiter": len(first.names) > 1, "skip_rows": has_title, "header": True}
    for key in filter(needed.get, needed):
        values = {dialect.describe()[key] for dialect in dialects}
        if len(values) == 1 and key not in keys.values:
            keys.set(key, values.pop(), "a title or comments" * (key == "skip_rows"))
    headed = next((dialect for dialect in dialects if dialect.header is not None), None)
    if not headed:
        keys.remarks["header"] = (
            "the first row looks like data; `columns: [a, b]` names the columns"
        )
        return []
    names = [name or f"c{place}" for place, name in enumerate(headed.names)]
    # pandas leaves the column of its index without a name, or names it in a line of its own.
    below = headed.preamble.splitlines()[-1].rstrip(headed.delimiter)
    if "header_rows" in keys.values and names[1:] and below and headed.delimiter not in below:
        keys.set("columns", [below, *names[1:]])
    elif "header" not in keys.values or not headed.names[0]:
        keys.set("columns", names if headed.names[0] else ["row_id", *names[1:]])
    return list(keys.values.get("columns") or filter(None, headed.names))


def _dialects(keys: Keys, files: Sequence[InputFile]) -> Iterator[CsvDialect]:
    """The dialects of the files that are tables. If the first is prose, there are none."""
    options = Input.model_validate(keys.values)
    for file in files:
        if not (opened := heads.open_head(options, file.path)):
            continue
        head, _ = opened
        for pattern, kind in _OTHER_FORMATS.items():
            if re.match(pattern, head.text[:4096]):
                raise DataError(f"{file.path} seems to be {kind}. Convert it to CSV or JSON Lines.")
        is_named = re.search(r"(?i)\.(csv|tsv|tab|psv)(\.\w+)?$", file.path)
        if file is files[0] and not is_named and _is_prose(head):
            keys.set("format", "text", "prose, not a table")
            return
        yield find_dialect(head, Request(options), file.path)


def _is_prose(head: heads.CsvHead) -> bool:
    """Whether the head is words, in lines that no delimiter divides evenly but as punctuation."""
    text = head.text[:20_000]
    for mark, rows in head.rows.items():
        is_spaced = mark == " " or 2 * sum(row.is_spaced for row in rows) > len(rows)
        is_punctuation = is_spaced and not heads.has_values(rows[-1])
        if heads.usual_width(rows) > 1 and heads.evenness(rows) >= _EVEN and not is_punctuation:
            return False
    return sum(map(str.isalpha, text)) > len(text) / 2


def with_decimal(keys: Keys, head: Head) -> Head:
    """Sets `decimal` to the mark that the head's numbers show, and gives the head that uses it.

    The reader would take the mark from a job's number columns, which are not known yet.
    """
    shown = []
    for column in head.table[:_ROWS].columns:
        cells = [cell for cell in column.to_pylist() if isinstance(cell, str)]
        if (some := heads.kinds(cells[:50])).count("n") >= some.count("t"):
            addresses = re.compile(r"\s*\d+(\.\d+){2,}\s*")  # 192.168.100.100 is no number
            shown.append(shown_mark(cell for cell in cells if not addresses.fullmatch(cell)))
    marks = [mark for mark, _ in shown if mark]
    doubtful = next((example for own, example in shown if example and not own), "")
    if not marks and not doubtful:
        return head
    mark, delimiter = max(".,", key=marks.count), head.detected["delimiter"]
    if "," in doubtful and (delimiter == ";" or delimiter != "," and not marks):
        mark = ","
    keys.set("decimal", mark, "a guess: some numbers fit the other mark too" * bool(doubtful))
    return replace(head, spelling=replace(head.spelling, decimal=mark))
