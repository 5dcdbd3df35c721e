"""A tokenizer.json in Hugging Face's format: the job's, or the copy that a dataset keeps."""

import functools
import hashlib
from typing import Any

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError


def read(path: str, sha256: str | None = None) -> bytes:
    try:
        content = storage.read(path)
    except OSError as error:
        raise JobError(
            "input.tokenize.by is characters, words, bytes or the path of a tokenizer.json, and "
            f"{path} cannot be read: {error.strerror or 'there is no such file'}."
        ) from None
    if sha256 and hashlib.sha256(content).hexdigest() != sha256:
        raise DataError(f"The tokenizer {path} has been changed or damaged since the run began.")
    return content


@functools.lru_cache(2)
def load(path: str, sha256: str | None) -> Any:
    """Compiled once per process."""
    try:
        from tokenizers import CompiledTokenizer, Tokenizer  # noqa: F401  # absent before 1.0
    except ImportError:
        raise JobError(f'{path} needs a library: pip install "tokenizers>=1"') from None
    content = read(path, sha256)
    try:
        tokenizer = Tokenizer.from_str(content.decode("utf-8-sig"))
        tokenizer.padding = tokenizer.truncation = None  # a model's settings would lose text
        return tokenizer.compile()
    except ValueError as error:
        raise JobError(f"{path} is no tokenizer.json of Hugging Face's format: {error}") from None
