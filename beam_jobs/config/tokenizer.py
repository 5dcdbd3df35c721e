"""A tokenizer.json in Hugging Face's format: the job's, or the copy that a dataset keeps."""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError

INSTALL = 'pip install "beam-jobs[tokenizers]"'
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def read(path: str) -> bytes:
    try:
        return storage.read(path)
    except OSError as error:
        raise JobError(
            "input.tokenize.by is characters, words, bytes or the path of a tokenizer.json, and "
            f"{path} cannot be read: {error.strerror or 'there is no such file'}."
        ) from None


@dataclass(frozen=True)
class TokenizerFile:
    """A file that must keep its content. Copies of it are equal, and are compiled only once."""

    path: str = field(compare=False)
    sha256: str

    @classmethod
    def at(cls, path: str) -> "TokenizerFile":
        return cls(path, hashlib.sha256(read(path)).hexdigest())

    @property
    def content(self) -> bytes:
        content = read(self.path)
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise DataError(f"The tokenizer {self.path} has been changed or damaged.")
        return content

    @functools.lru_cache(2)  # noqa: B019  # each task unpickles an equal copy
    def load(self) -> "LoadedTokenizer":
        return LoadedTokenizer(self.path, self.content)


class LoadedTokenizer:
    """One interface to `tokenizers` 1, which is far faster, and to the 0.2x of transformers."""

    def __init__(self, path: str, content: bytes) -> None:
        try:
            import tokenizers
        except ImportError:
            raise JobError(f"{path} needs a library: {INSTALL}") from None
        self._path, self._is_compiled = path, hasattr(tokenizers, "CompiledTokenizer")
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
            # A model's padding and truncation would invent tokens and lose text.
            if self._is_compiled:
                loaded.padding = loaded.truncation = None
                loaded = loaded.compile()
            else:
                loaded.no_padding()
                loaded.no_truncation()
        except Exception as error:  # before version 1, the library raises nothing narrower
            problem = f"{path} is no tokenizer.json of Hugging Face's format: {error}"
            raise JobError(problem) from None
        self._loaded, self._content = loaded, content

    def encode(self, texts: list[str], adds_tokens: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of all texts in turn, and how many each has."""
        encode = self._loaded.encode_batch if self._is_compiled else self._loaded.encode_batch_fast
        try:
            encodings = encode(texts, add_special_tokens=adds_tokens)
        except Exception as error:
            raise JobError(f"input.tokenize.by: {self._path} fails: {error}.") from None
        if self._is_compiled and texts:
            arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            tokens = np.concatenate(arrays, dtype=np.uint32, casting="unsafe")
        else:
            tokens = np.fromiter(itertools.chain.from_iterable(e.ids for e in encodings), np.uint32)
        return tokens, np.fromiter(map(len, encodings), np.int64)

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        return str(self._loaded.decode(np.asarray(tokens).tolist(), skip_special_tokens=False))

    def find(self, text: str) -> int | None:
        """The one token that `text` is or makes."""
        if (known := self._loaded.token_to_id(text)) is not None:
            return int(known)
        tokens = self.encode([text])[0]
        is_exact = len(tokens) == 1 and self.decode(tokens).strip() == text.strip()
        return int(tokens[0]) if is_exact else None

    @property
    def own_begin(self) -> str | None:
        """The token that the tokenizer would put before a text by itself, such as <s>."""
        text = self.decode([len(self.widths) // 2])  # some text that the vocabulary has
        added, bare = (self.encode([text], adds)[0].tolist() for adds in (True, False))
        return None if added[: len(bare)] == bare else str(self._loaded.id_to_token(added[0]))

    @functools.cached_property
    def _model(self) -> dict[str, Any]:
        """The model's settings, which `tokenizers` 1 does not show."""
        model = json.loads(self._content)["model"]
        return {key: value for key, value in model.items() if key not in ("vocab", "merges")}

    @functools.cached_property
    def unknown(self) -> int | None:
        """The token for text outside the vocabulary, if there can be such text."""
        if self._model.get("byte_fallback"):
            return None
        name = self._model.get("unk_token")
        return self._loaded.token_to_id(name) if name else self._model.get("unk_id")

    def tokens_around(self, text: str, tokens: np.ndarray, cut: int) -> tuple[int, int]:
        """How many of a text's tokens end by the character `cut`, and how many start before it.

        An unknown token has no true width, so this goes by where the tokens first differ from
        those of the text before the cut.
        """
        found, (count, further) = self.encode([text[:cut], text[: cut + 1]])
        own, shared = found[:count], min(count, len(tokens))
        place = int(np.append(own[:shared] != tokens[:shared], True).argmax())
        if place == count:
            is_open = self.unknown in own[-1:] and further == count and text[cut : cut + 1].strip()
            return place - bool(is_open), place
        if self.unknown in own[place:]:
            return place, place + 1
        left = self.widths[own[place:]].sum()
        while left > 0 and place < len(tokens):
            left -= left + 1 if tokens[place] == self.unknown else self.widths[tokens[place]]
            place += 1
        return place - bool(left < 0), place

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """For each token, the length of its spelling in the vocabulary, without word marks.

        However a text is divided into tokens, their widths have the same sum. That places tokens
        in the text, for which `tokenizers` 1 has no offsets.
        """
        prefix = self._model.get("continuing_subword_prefix") or ""
        suffix = self._model.get("end_of_word_suffix") or ""
        vocabulary = self._loaded.get_vocab()
        widths = np.ones(max(vocabulary.values()) + 1, np.int32)
        widths[list(vocabulary.values())] = [
            1
            if _BYTE_TOKEN.fullmatch(token)
            else len(token.removeprefix(prefix).removesuffix(suffix).encode()) or 1
            for token in vocabulary
        ]
        return widths
