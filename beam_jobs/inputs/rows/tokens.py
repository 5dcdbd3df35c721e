"""`input.tokenize`: documents to lists of tokens, without Python per token."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config import tokenizer
from beam_jobs.config.rows import Tokenize
from beam_jobs.errors import JobError
from beam_jobs.inputs.raw import Fault, Raw, is_text
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import invalid_utf8, lengths_of, to_numpy, without
from beam_jobs.inputs.values.lists import single_values
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

_TOKENIZER_BYTES = 16 * limits.MIB  # a tokenizer takes many times a document's size in memory

Tokens = tuple[pa.Array, np.ndarray]  # of all documents in turn, and how many each has


def document_limit(keys: Tokenize | None) -> int:
    """The most bytes of a document that has to be held whole."""
    return _TOKENIZER_BYTES if keys and keys.file else limits.INPUT_RECORD_BYTES


def too_long(limit: int) -> str:
    return (
        f"is longer than the limit of {limit // limits.MIB} MiB on one document; make documents "
        "shorter, as `input.document: line` or `paragraph` does for a text file"
    )


def _bytes(text: pa.Array) -> Tokens:
    codes, bounds = flat_bytes(text)
    return pa.array(codes), np.diff(bounds)


def _characters(text: pa.Array) -> Tokens:
    codes, bounds = flat_bytes(text)
    starts = np.flatnonzero(np.append(codes & 0xC0 != 0x80, True))  # not UTF-8's later bytes
    return from_flat_bytes(codes, starts), np.diff(np.searchsorted(starts, bounds))


def _words(text: pa.Array) -> Tokens:
    text = pc.utf8_trim_whitespace(text.cast(pa.large_string()))
    words = pc.utf8_split_whitespace(without(text, pc.equal(text, "")))
    return words.flatten().cast(pa.large_binary()), lengths_of(words)


_BUILT_IN = {"bytes": _bytes, "characters": _characters, "words": _words}


@dataclass(frozen=True)
class Tokenizer:
    keys: Tokenize
    sha256: str | None
    end: bytes | int | None = None

    @classmethod
    def of(cls, keys: Tokenize) -> "Tokenizer":
        own = cls(keys, keys.sha256())
        return replace(own, end=own._end_token(keys.end)) if keys.end else own

    @property
    def highest(self) -> int:
        """Of integer tokens."""
        if self.keys.file:
            return int(max(tokenizer.load(self.keys.file, self.sha256).get_vocab().values()))
        return max(255, int(self.end or 0))

    def _end_token(self, end: str) -> bytes | int:
        if end.isascii() and end.isdigit() and not self.keys.gives_text:
            highest = self.highest if self.keys.file else 2**16 - 1
            if int(end) > highest:
                raise JobError(f"input.tokenize.end: the highest token is {highest}, not {end}.")
            return int(end)
        loaded = self.keys.file and tokenizer.load(self.keys.file, self.sha256)
        if loaded and (known := loaded.token_to_id(end)) is not None:
            return int(known)
        tokens = self._split(pa.array([end], pa.large_binary()))[0].to_pylist()
        if loaded and (len(tokens) != 1 or loaded.decode(tokens, False).strip() != end.strip()):
            raise JobError(f"input.tokenize.end: {end!r} is no token of {self.keys.by}.")
        if len(tokens) != 1:
            raise JobError(
                f"input.tokenize.end must make one token, but `by: {self.keys.by}` makes "
                f"{len(tokens)} of {end!r}."
            )
        return tokens[0]

    def _split(self, text: pa.Array) -> Tokens:
        if not self.keys.file:
            return _BUILT_IN[self.keys.by](text)
        documents = text.cast(pa.large_string()).fill_null("").to_pylist()
        loaded = tokenizer.load(self.keys.file, self.sha256)
        try:
            encodings = loaded.encode_batch(documents, add_special_tokens=False)
        except ValueError as error:
            raise JobError(f"input.tokenize.by: {self.keys.by} fails: {error}.") from None
        tokens = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
        joined = np.concatenate(tokens, dtype=np.uint32, casting="unsafe")
        return pa.array(joined), np.fromiter(map(len, tokens), np.int64)

    def tokenize(self, raw: Raw, findings: Findings) -> pa.Array:
        """A list of tokens for each row. That of a missing, empty or unreadable text is empty."""
        tokens, counts = self._split(self._documents(raw, findings))
        if self.end is not None:
            ends = ((counts > 0) | raw.continues) & (not raw.is_unfinished)
            tokens = _insert(tokens, offsets(counts)[1:][ends], self.end)
            counts = counts + ends
        return pa.LargeListArray.from_arrays(offsets(counts), tokens)

    def _documents(self, raw: Raw, findings: Findings) -> pa.Array:
        name, limit = self.keys.column, document_limit(self.keys)
        given = single_values(raw, name, findings, "but `input.tokenize` reads one text")
        text = (given if is_text(given.type) else given.cast(pa.string())).cast(pa.large_binary())
        problems = {too_long(limit): to_numpy(pc.binary_length(text)) > limit}
        if self.keys.by != "bytes" and (invalid := invalid_utf8(text)) is not None:
            remedy = "set `input.encoding`" if raw.spelling.encoding else "tokenize it by bytes"
            problems[f"is not UTF-8 text; {remedy}"] = invalid
        for reason, flags in problems.items():
            findings.add_all(flags, lambda row: Fault(name, given[row], reason))  # noqa: B023
            text = without(text, flags) if flags.any() else text
        return text


def _insert(tokens: pa.Array, places: np.ndarray, end: bytes | int) -> pa.Array:
    if isinstance(end, int):
        numbers = tokens.to_numpy()
        wide = np.promote_types(numbers.dtype, np.min_scalar_type(end))
        return pa.array(np.insert(numbers.astype(wide, copy=False), places, end))
    order = np.insert(np.arange(len(tokens)), places, len(tokens))
    return pa.concat_arrays([tokens, pa.array([end], tokens.type)]).take(order)
