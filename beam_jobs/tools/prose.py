"""Runs of tokens as the text that they came from, for `inspect` and the report."""

import numpy as np

from beam_jobs.config.rows import TOKEN
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.read.opening import Data
from beam_jobs.dataset.tokens import holds_tokens


def token_features(manifest: Manifest) -> list[str]:
    """The features that `input.tokenize` made, and that can be spelled again."""
    if "tokenize" not in manifest.job["input"]:
        return []
    return [
        name
        for name, keys in manifest.job["features"].items()
        if keys.get("from", [name]) == [TOKEN]
        and (holds_tokens(manifest, name) or manifest.features[name].vocabulary_size)
    ]


def spell(data: Data, name: str, values: np.ndarray, ids: np.ndarray) -> str:
    """`values` and `ids` are those of consecutive steps. Padding gives no text."""
    decoded = data.decode(name, values[ids >= 0])
    if holds_tokens(data.manifest, name):
        return str(decoded)
    between = " " if data.manifest.job["input"]["tokenize"]["by"] == "words" else ""
    return between.join(token or "\N{REPLACEMENT CHARACTER}" for token in decoded)
