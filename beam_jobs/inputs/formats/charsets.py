"""Which encoding a text file has, and its content as UTF-8."""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.raw import Part, Spelling

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|cp437|cp85\d|iso8859-\d+|mac-roman|koi8-\w")
_CONTROL = re.compile(r"[\x00-\x08]")


def spelling_of(head: bytes, options: Input, path: str) -> Spelling:
    """Of a text file that begins with `head`."""
    encoding = _detect(head, options.encoding)
    is_guess = not options.encoding and not encoding.startswith("utf")
    doubt = _doubt(head, encoding, path) if is_guess else ""
    return replace(Spelling.given(options), encoding=encoding, doubt=doubt)


def decoded(head: bytes, given: str | None) -> str:
    return head.decode(_detect(head, given), "ignore")


def _detect(head: bytes, given: str | None) -> str:
    """A byte-order mark, else what the job says, else the likeliest of those that we document."""
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if marked or given not in (None, "utf-16"):  # which leaves the byte order open
        return marked or str(given).removesuffix("-sig")
    if not given and b"\0" not in head and _is_utf8(head):  # a line end in UTF-16 has a zero
        return "utf-8"
    import charset_normalizer

    wide = ["utf_16_le", "utf_16_be"]
    choices = wide if given else ["utf_8", "cp1252", *wide * (b"\0" in head)]
    # To its measure of disorder a table is no text, so that only ranks the choices.
    best = charset_normalizer.from_bytes(
        head, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False
    ).best()
    return codecs.lookup(best.encoding).name if best else "utf-8"


def _is_utf8(head: bytes) -> bool:
    """A few broken characters, as at the end of a head, are bad rows and no other encoding."""
    if head.isascii():
        return True
    broken = len(head) - len(head.decode(errors="ignore").encode())
    return 2 * broken <= len(head) - len(head.decode("ascii", "ignore"))


def _doubt(head: bytes, encoding: str, path: str) -> str:
    """Any bytes make some text in Windows-1252."""
    at = int(np.argmax(np.frombuffer(head, np.uint8) >= 0x80))
    words = re.findall(rb"[\w\x80-\xff]+", head[max(at - 20, 0) : at + 20])
    word = next(word for word in words if not word.isascii()).decode(encoding)
    return (
        f"Text that is not Unicode is read as Windows-1252, such as {word!r} in {path}. If that is "
        "wrong, set `input.encoding`, as to cp1250, cp1251 or gbk; `cp1252` says that it is right."
    )


def is_binary(text: str) -> bool:
    start = text[:1024]
    return len(_CONTROL.findall(start)) > max(len(start) // 20, 2)


def is_bytewise(encoding: str) -> bool:
    """Whether an ASCII byte always is that character, so that the file can be cut at one."""
    return _BYTEWISE.fullmatch(encoding) is not None


def error_handler(encoding: str) -> str:
    """With which decoded text encodes to as many bytes as it came from."""
    return "surrogateescape" if encoding == "utf-8" else "replace"


def read_utf8(path: str, encoding: str, size: int, part: Part) -> Iterator[bytes]:
    blocks = streams.read_blocks(path, size, part)
    if encoding == "utf-8":
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for block in blocks:
            yield decoder.decode(block).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text throughout ({error}). If the file is whole, "
            "set `input.encoding`."
        ) from None
