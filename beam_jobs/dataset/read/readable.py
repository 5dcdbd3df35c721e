"""From a row's loaded values back to what the input said: strings, times and raw units."""

import itertools
from dataclasses import dataclass

import numpy as np

from beam_jobs import config, storage
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.statistics import Statistics, read_statistics
from transforms.features.grammar import Grammar

MISSING = "(missing)"
UNKNOWN = "(out of vocabulary)"


def describe_feature(feature: Feature) -> str:
    parts = [feature.encoding] if feature.encoding else []
    if (size := feature.vocabulary_size) is not None:
        parts.append(f"vocabulary of {size:,}")
    if feature.target_of:
        parts = [f"target: {feature.target_of} at +{feature.shift}"]
    return ", ".join(parts)


@dataclass(frozen=True)
class Decoder:
    """Undoes one feature's transform, as far as that can be done."""

    feature: Feature
    settings: config.Feature  # the defaults for a flag, or an output of a preprocessing_fn
    learned: Statistics

    def slots(self, loaded: np.ndarray) -> list[list[int]]:
        """For each value of an encoded row, or each position of its string, the slots set."""
        grammar = self.settings.grammar
        size = self.feature.vocabulary_size or 0
        depth = grammar.depth if grammar else size + self.settings.oov_buckets
        if self.feature.encoding == "index":
            return [[slot] if slot < depth else [] for slot in np.ravel(loaded).tolist()]
        return [np.flatnonzero(hot).tolist() for hot in np.reshape(loaded, (-1, depth))]

    def text(self, loaded: np.ndarray) -> str:
        """An encoded row in words, with its strings in quotes."""
        slots = self.slots(loaded)
        if grammar := self.settings.grammar:
            return repr(respell(grammar, slots)) if any(slots) else "(empty or missing)"
        known = self.learned.vocabulary or []
        return ", ".join(
            ", ".join(repr(known[slot]) if slot < len(known) else UNKNOWN for slot in own)
            or MISSING
            for own in slots
        )

    def unscaled(self, loaded: np.ndarray) -> np.ndarray:
        """Values with any leading axes in the input's units, to float32's precision."""
        scale, learned = self.settings.scale, self.learned
        if scale is None:
            return loaded
        if scale == "unit":
            return loaded.astype(np.float64) * 255
        if scale == "z_score":
            origin, unit = np.array(learned.mean), np.array(learned.deviation)
        else:
            origin = np.array(learned.min, np.float64)
            unit = np.array(learned.max, np.float64) - origin
        shape = self.feature.shape
        raw = loaded * np.where(unit > 0, unit, 1).reshape(shape) + origin.reshape(shape)
        # Rounding leaves a zero as some 1e-8 of the mean, which would read as a real value.
        return np.where(np.abs(raw) < 2e-7 * np.abs(origin).reshape(shape), 0, raw)


def read_decoders(folder: str, manifest: Manifest) -> dict[str, Decoder]:
    statistics = read_statistics(storage.join(folder, manifest.statistics))
    decoders = {}
    for name, feature in manifest.features.items():
        source = feature.target_of or name
        settings = config.Feature.model_validate(manifest.job["features"].get(source, {}))
        decoders[name] = Decoder(feature, settings, statistics.get(source, Statistics({})))
    return decoders


def time_text(microseconds: float) -> str:
    """
    >>> time_text(86_400_500_000)
    '1970-01-02T00:00:00.5Z'
    """
    return str(np.datetime64(int(microseconds), "us")).rstrip("0").rstrip(".") + "Z"


def respell(grammar: Grammar, slots: list[list[int]]) -> str:
    """A string that has these channels set. Of characters that share a channel, it has the first.

    >>> respell(Grammar((("a", 1), ("b", 2)), positions=6, depth=3), [[1], [], [2], [], [], []])
    'a1b'
    """
    letters = {channel: letter for letter, channel in reversed(grammar.channels)}
    cells = [letters[own[0]] if own else "" for own in slots]
    if grammar.row_separator is None or grammar.row_width is None:
        while cells and not cells[-1]:
            cells.pop()
        return _spell_row(cells, grammar.skips)
    width = grammar.row_width
    rows = (cells[start : start + width] for start in range(0, len(cells), width))
    return grammar.row_separator.join(_spell_row(row, grammar.skips) for row in rows)


def _spell_row(cells: list[str], skips: str) -> str:
    text = ""
    for letter, run in itertools.groupby(cells):
        length = len(list(run))
        if letter:
            text += letter * length
        elif skips == "numbers":
            text += str(length)
        else:
            text += "9" * (length // 9) + str(length % 9 or "")
    return text
