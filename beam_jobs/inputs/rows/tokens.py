"""`input.tokenize`: documents, prompts and chats to lists of tokens, without Python per token."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.rows import LOSS, NO_TOKEN, TOKEN, Tokenize
from beam_jobs.config.tokenizer import LoadedTokenizer, TokenizerFile
from beam_jobs.errors import JobError
from beam_jobs.inputs.raw import Fault, Raw, is_list, is_text
from beam_jobs.inputs.rows.chat import BadChatError, ChatTemplate
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import (
    cells_of,
    invalid_utf8,
    is_present,
    lengths_of,
    to_numpy,
    without,
)
from beam_jobs.inputs.values.lists import elements_of, single_values
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

PIECE_BYTES = 4 * limits.MIB  # a longer document is split into characters or words in pieces
_TOKENIZER_BYTES = 16 * limits.MIB  # a tokenizer takes many times a document's size in memory
_NOTHING = pa.scalar(b"", pa.large_binary())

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
    """The job's `tokenize`, settled. Of the files, a worker opens only the tokenizer's."""

    keys: Tokenize
    file: TokenizerFile | None = None
    template: ChatTemplate | None = None
    begin: bytes | int | None = None
    end: bytes | int | None = None

    @classmethod
    def of(cls, keys: Tokenize) -> "Tokenizer":
        file = TokenizerFile.at(keys.file) if keys.file else None
        if keys.chat:
            return cls(keys, file, ChatTemplate.of(keys))
        if file and not keys.begin and (token := file.load().own_begin):
            raise JobError(
                f"input.tokenize.begin: {keys.by} puts {token!r} before each text, and its model "
                f'expects that. Say `begin: "{token}"`, or `begin: {NO_TOKEN}` to do without.'
            )
        own = cls(keys, file)
        return replace(own, begin=own._token("begin", keys.begin), end=own._token("end", keys.end))

    @property
    def highest(self) -> int:
        """The highest integer token."""
        if self.file:
            return len(self.file.load().widths) - 1
        return max(255, int(self.begin or 0), int(self.end or 0))

    def _token(self, key: str, text: str | None) -> bytes | int | None:
        if text is None or text == NO_TOKEN:
            return None
        setting = f"input.tokenize.{key}"
        if text.isascii() and text.isdigit() and not self.keys.gives_text:
            highest = self.highest if self.file else 2**16 - 1
            if int(text) > highest:
                raise JobError(f"{setting}: the highest token is {highest}, not {text}.")
            return int(text)
        if self.file:
            if (token := self.file.load().find(text)) is None:
                raise JobError(f"{setting}: {text!r} is no token of {self.keys.by}.")
            return token
        tokens = self._split(pa.array([text], pa.large_binary()))[0].to_pylist()
        if len(tokens) != 1:
            raise JobError(
                f"{setting} must make one token, but `by: {self.keys.by}` makes {len(tokens)} of "
                f"{text!r}."
            )
        return tokens[0]

    def unread_columns(self, names: Iterable[str], are_all: bool = True) -> list[str]:
        """The fields of messages that a chat must not have, as its template would write them.

        Unless `names` are all the input's columns, a later row may bring any such field.
        """
        fields = self.template.other_fields if self.template else []
        columns = [f"{self.keys.chat}.{field}" for field in fields]
        if not are_all:
            return columns
        prefixes = tuple(f"{column}." for column in columns)
        return [name for name in names if f"{name}.".startswith(prefixes)]

    def tokenize(self, raw: Raw, findings: Findings) -> dict[str, pa.Array]:
        """The lists `token` and `loss` of each row. A missing, empty or bad document has none."""
        parts = None
        if self.template:
            parts = self._chat_parts(self.template, raw, findings)
        elif self.keys.prompt:
            parts = self._prompt_parts(raw, findings)
        if parts is None:
            text = self._text(raw, self.keys.column, findings)
        else:
            text = pc.binary_join(parts, _NOTHING)
        limit, name = document_limit(self.keys), self.keys.chat or self.keys.column
        if (is_long := to_numpy(pc.binary_length(text)) > limit).any():
            findings.add_all(is_long, lambda row: Fault(name, text[row], too_long(limit)))
            text, parts = without(text, is_long), parts and without(parts, is_long)

        tokens, counts = self._split(text)
        columns = {TOKEN: tokens}
        if parts is not None:
            columns[LOSS] = pa.array(self._find_loss(parts, tokens, counts))
        has_text = (counts > 0) | raw.continues | raw.is_unfinished
        for token, is_end, is_due in (
            (self.begin, False, not raw.continues),
            (self.end, True, not raw.is_unfinished),
        ):
            if token is not None and is_due:
                places = (np.cumsum(counts) - (0 if is_end else counts))[has_text]
                added = {TOKEN: token, LOSS: is_end}
                columns = {n: _insert(values, places, added[n]) for n, values in columns.items()}
                counts = counts + has_text
        return {n: pa.LargeListArray.from_arrays(offsets(counts), v) for n, v in columns.items()}

    def pieces(self, row: Raw) -> list[Raw]:
        """One row, in pieces whose tokens are together those of its document."""
        given = cells_of(row, self.keys.column)
        if self.file or not is_text(given.type):
            return [row]
        codes, _ = flat_bytes(given)
        is_invalid = self.keys.by != "bytes" and invalid_utf8(given) is not None
        if is_invalid or len(codes) > document_limit(self.keys):
            return [row]  # so that it is one bad row
        boundary = re.compile(rb"[ \t\n]" if self.keys.by == "words" else rb"[^\x80-\xbf]")
        cuts = [0]
        while found := boundary.search(codes.data, cuts[-1] + PIECE_BYTES):
            cuts.append(found.start())
        return [
            replace(
                row,
                columns=row.columns
                | {self.keys.column: from_flat_bytes(codes, np.array([start, stop]))},
                continues=row.continues or start > 0,
                is_unfinished=row.is_unfinished or stop < len(codes),
            )
            for start, stop in itertools.pairwise([*cuts, len(codes)])
        ]

    def _split(self, text: pa.Array) -> Tokens:
        if not self.file:
            return _BUILT_IN[self.keys.by](text)
        documents = text.cast(pa.large_string()).fill_null("").to_numpy(zero_copy_only=False)
        tokens, counts = self.file.load().encode(documents.tolist())
        return pa.array(tokens), counts

    def _text(self, raw: Raw, name: str, findings: Findings, needed_by: str = "") -> pa.Array:
        """The column as valid text, and null in the rows where it is not."""
        given = single_values(raw, name, findings, "but `input.tokenize` reads one text")
        text = (given if is_text(given.type) else given.cast(pa.string())).cast(pa.large_binary())
        if needed_by:
            reason = f"is missing, and `input.tokenize.{needed_by}` needs it"
            findings.add_all(~is_present(text), lambda _: Fault(name, None, reason))
        if self.keys.by == "bytes" or (invalid := invalid_utf8(text)) is None:
            return text
        remedy = "set `input.encoding`" if raw.spelling.encoding else "tokenize it by bytes"
        findings.add_all(
            invalid, lambda row: Fault(name, given[row], f"is not UTF-8 text; {remedy}")
        )
        return without(text, invalid)

    def _prompt_parts(self, raw: Raw, findings: Findings) -> pa.Array:
        """For each row a list of its prompt and its answer, or null."""
        filled = [
            self._text(raw, part, findings, "prompt")
            if place % 2
            else pa.scalar(part.encode(), pa.large_binary())
            for place, part in enumerate([] if raw.continues else self.keys.prompt_parts)
        ]
        prompts = pc.binary_join_element_wise(pa.repeat(_NOTHING, raw.rows), *filled, _NOTHING)
        answers = self._text(raw, self.keys.column, findings, "prompt")
        in_turn = np.arange(2 * raw.rows).reshape(2, -1).T.reshape(-1)
        return pa.LargeListArray.from_arrays(
            2 * np.arange(raw.rows + 1),
            pa.concat_arrays([prompts, answers]).take(in_turn),
            mask=pc.or_(prompts.is_null(), answers.is_null()),
        )

    def _chat_parts(self, template: ChatTemplate, raw: Raw, findings: Findings) -> pa.Array:
        """For each row the parts that `ChatTemplate.parts` gives, or null."""
        self._refuse_other_fields(raw, findings)
        roles, contents = (self._messages(raw, name, findings) for name in self.keys.sources)
        chats: list[list[str] | None] = [None] * raw.rows
        for row, (who, what) in enumerate(zip(roles, contents, strict=True)):
            try:
                if len(who) != len(what) or None in who or None in what:
                    raise BadChatError("has a message without a `role` or a `content`")
                messages = [{"role": a, "content": b} for a, b in zip(who, what, strict=True)]
                chats[row] = template.parts(messages)
            except BadChatError as error:
                findings.add(row, Fault(self.keys.chat, who, str(error)))
        return pa.array(chats, pa.large_list(pa.large_binary()))

    def _refuse_other_fields(self, raw: Raw, findings: Findings) -> None:
        reason = (
            "is a field that the chat template writes, but only `role` and `content` are read; "
            "move it into `content`"
        )
        names = self.unread_columns(raw.columns)
        for row, fault in list(findings.faults.items()):
            if fault.column in names:  # the reader found an object there
                findings.faults[row] = fault._replace(reason=reason)
        for name in names:
            cells = cells_of(raw, name)
            values, counts, _ = elements_of(cells)
            for row in np.unique(np.arange(raw.rows).repeat(counts)[is_present(values)]).tolist():
                findings.add(row, Fault(name, cells[row], reason))

    def _messages(self, raw: Raw, name: str, findings: Findings) -> list[list[str]]:
        """One field of each row's messages."""
        lists = cells_of(raw, name)
        if not is_list(lists.type):
            lists = pa.LargeListArray.from_arrays(offsets(is_present(lists)), lists.drop_null())
        bounds, items = offsets(lengths_of(lists)), lists.flatten()
        found = Findings(len(items), {})
        text = self._text(replace(raw, rows=len(items), columns={name: items}), name, found)
        for place, fault in found.faults.items():
            findings.add(int(bounds.searchsorted(place, "right")) - 1, fault)
        values = text.cast(pa.large_string()).to_numpy(zero_copy_only=False).tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(bounds.tolist())]

    def _find_loss(self, parts: pa.Array, tokens: pa.Array, counts: np.ndarray) -> np.ndarray:
        """The tokens that cover any of a document's second, fourth, ... part."""
        if self.file and self.file.load().unknown is not None:
            return _loss_with_unknowns(self.file.load(), parts, tokens.to_numpy(), counts)
        token_bounds = offsets(self._widths(tokens))
        starts, stops = _second_parts(parts, token_bounds[offsets(counts)], self._measure)
        firsts = token_bounds.searchsorted(starts, "right") - 1
        edges = np.stack([firsts, token_bounds.searchsorted(stops)], axis=1).reshape(-1)
        runs = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(tokens))
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs)

    def _widths(self, tokens: pa.Array) -> np.ndarray:
        """How much text each token stands for, in a unit that is the tokenizer's own."""
        if self.file:
            return self.file.load().widths.take(tokens.to_numpy())
        if self.keys.gives_text:
            return to_numpy(pc.binary_length(tokens))
        return np.ones(len(tokens), np.int8)

    def _measure(self, texts: pa.Array) -> np.ndarray:
        """The summed widths of each text's tokens."""
        has_text, sums = to_numpy(pc.binary_length(texts)) > 0, np.zeros(len(texts), np.int64)
        tokens, counts = self._split(texts.filter(has_text))
        sums[has_text] = np.diff(offsets(self._widths(tokens))[offsets(counts)])
        return sums


def _loss_with_unknowns(
    tokenizer: LoadedTokenizer, parts: pa.Array, tokens: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Which tokens have loss, found document by document.

    Summed widths would be thrown off by an unknown token.
    """
    loss, bounds = np.zeros(len(tokens), bool), offsets(counts)
    for row, texts in enumerate(parts.cast(pa.large_list(pa.large_string())).to_pylist()):
        own, cuts = slice(*bounds[row : row + 2]), [*itertools.accumulate(map(len, texts or ()))]
        around = functools.partial(tokenizer.tokens_around, "".join(texts or ()), tokens[own])
        for start, stop in zip(cuts[::2], cuts[1::2], strict=False):
            if start < stop:
                loss[own][around(start)[0] : around(stop)[1] if stop < cuts[-1] else None] = True
    return loss


def _second_parts(
    parts: pa.Array, bounds: np.ndarray, measure: Callable[[pa.Array], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Where every second part of documents that lie between `bounds` starts and stops."""
    texts, counts = parts.flatten(), lengths_of(parts)
    document = np.repeat(np.arange(len(counts)), counts)
    first = offsets(counts)[document]
    place = np.arange(len(texts)) - first
    is_last = place == counts[document] - 1
    # A tokenizer may add a space where a text starts, so a part is measured behind the one before.
    before = texts.take(pa.array(first + place - 1, mask=(place == 0) | is_last)).fill_null(b"")
    both = pc.binary_join_element_wise(before, without(texts, is_last), _NOTHING)
    sums, ends = offsets(measure(both) - measure(before)), bounds[document + 1]
    starts = bounds[document] + sums[:-1] - sums[first]
    stops = np.where(is_last, ends, np.minimum(starts + np.diff(sums), ends))
    is_wanted = (place % 2 == 1) & (starts < stops)
    return starts[is_wanted], stops[is_wanted]


def _insert(values: pa.Array, places: np.ndarray, value: bytes | int) -> pa.Array:
    if isinstance(value, int):
        numbers = values.to_numpy(zero_copy_only=False)
        wide = np.promote_types(numbers.dtype, np.min_scalar_type(value))
        return pa.array(np.insert(numbers.astype(wide, copy=False), places, value))
    order = np.insert(np.arange(len(values)), places, len(values))
    return pa.concat_arrays([values, pa.array([value], values.type)]).take(order)
