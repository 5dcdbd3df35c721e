"""One written dataset, open for reading."""

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.read.records.cache import Cache
from beam_jobs.dataset.read.records.reader import Records


class Dataset:
    def __init__(self, folder: str, manifest: Manifest, cache: Cache | None = None) -> None:
        self.folder, self.manifest, self._cache = folder, manifest, cache
        self._records: dict[str, Records] = {}

    def records(self, split: str) -> Records:
        if split not in self._records:
            self._records[split] = Records(self.folder, self.manifest, split, self._cache)
        return self._records[split]

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def file(self, name: str) -> bytes:
        """One of the manifest's `files`."""
        return damage.read_checked(self.path(name), self.manifest.files.get(name))
