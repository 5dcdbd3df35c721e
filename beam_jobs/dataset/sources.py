"""inputs.json: every input file, in id order, and how many rows it gave."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.errors import DataError

FILE_NAME = "inputs.json"
_HASHED_UP_TO = 256 << 20


@dataclass(frozen=True)
class Sources:
    """By column, because there may be millions."""

    path: list[str]
    split: list[str]
    bytes: list[int]
    stamp: list[str]
    sha256: list[str | None]
    rows: list[int]  # includes the rejected ones, whose ids stay unused

    def to_json(self) -> str:
        return json.dumps({key.name: getattr(self, key.name) for key in dataclasses.fields(self)})


def read_sources(folder: str, manifest: Manifest) -> Sources:
    path = storage.join(folder, manifest.inputs.path)
    try:
        document = json.loads(storage.read(path))
        return Sources(**{key.name: document[key.name] for key in dataclasses.fields(Sources)})
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is missing or damaged ({error!r}).") from None


def content_hash(path: str, size: int) -> str | None:
    """Lets a file that was merely copied or touched count as unchanged, where that is cheap."""
    return sha256_of(path) if storage.is_local(path) and size <= _HASHED_UP_TO else None


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with storage.open_file(path) as file:
        while chunk := file.read(1 << 22):
            digest.update(chunk)
    return digest.hexdigest()
