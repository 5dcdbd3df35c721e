"""One written dataset, open for reading."""

import hashlib

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.read.records.cache import Cache
from beam_jobs.dataset.read.records.reader import Records
from beam_jobs.errors import DataError


class Dataset:
    def __init__(self, folder: str, manifest: Manifest, cache: Cache | None = None) -> None:
        self.folder, self.manifest = folder, manifest
        self._records = {name: Records(folder, manifest, name, cache) for name in manifest.splits}

    def records(self, split: str) -> Records:
        self.manifest.split(split)
        return self._records[split]

    def file(self, name: str) -> np.ndarray:
        """The checked bytes of one of the manifest's `files`."""
        path = storage.join(self.folder, name)
        try:
            content = storage.read(path)
        except FileNotFoundError:
            raise DataError(f"{path} is missing.") from None
        if hashlib.sha256(content).hexdigest() != self.manifest.files.get(name):
            raise DataError(f"{path} is damaged: its checksum is wrong.")
        return np.frombuffer(content, np.uint8)
