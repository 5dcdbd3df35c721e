"""statistics.json: what was learned from the train split, in a form that needs no TensorFlow."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from beam_jobs import storage
from beam_jobs.errors import DataError

FILE_NAME = "statistics.json"


@dataclass(frozen=True)
class Statistics:
    """Of one feature. The numbers have one entry per element, and are of the raw values."""

    definition: dict[str, Any]  # what a job must say of the feature to reuse the transform
    vocabulary: list[str] | None = None  # in slot order
    counts: list[int] | None = None
    mean: list[float] | None = None
    deviation: list[float] | None = None
    min: list[float] | None = None
    max: list[float] | None = None

    @property
    def tokens(self) -> list[bytes]:
        return [text.encode(errors="surrogateescape") for text in self.vocabulary or ()]


def token_text(token: bytes) -> str:
    """Lossless, even for bytes that are not UTF-8."""
    return token.decode(errors="surrogateescape")


def to_json(by_feature: Mapping[str, Statistics]) -> bytes:
    document = {
        name: {key: value for key, value in vars(entry).items() if value is not None}
        for name, entry in by_feature.items()
    }
    return json.dumps(document).encode()


def read_statistics(path: str) -> dict[str, Statistics]:
    known = {field.name for field in dataclasses.fields(Statistics)}
    try:
        return {
            name: Statistics(**{key: value for key, value in entry.items() if key in known})
            for name, entry in json.loads(storage.read(path)).items()
        }
    except (FileNotFoundError, ValueError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is missing or damaged ({error!r}).") from None
