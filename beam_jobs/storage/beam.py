"""Any other file system that Beam knows, such as hdfs:// and azfs://."""

import shutil
from typing import IO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from beam_jobs.errors import JobError
from beam_jobs.storage.store import FileInfo, RemoteStore


class BeamStore(RemoteStore):
    def __init__(self, scheme: str) -> None:
        try:
            FileSystems.get_filesystem(f"{scheme}://")
        except ValueError as error:
            raise JobError(f"Beam cannot reach {scheme}:// paths: {error}") from None

    def stat(self, path: str) -> FileInfo | None:
        if not FileSystems.exists(path) or self.walk(path):
            return None
        found = FileSystems.get_filesystem(path).metadata(path)
        return FileInfo(path, found.size_in_bytes, str(found.last_updated_in_seconds))

    def walk(self, folder: str) -> list[FileInfo]:
        (match,) = FileSystems.match([folder.rstrip("/") + "/**"])
        return [
            FileInfo(found.path, found.size_in_bytes, str(found.last_updated_in_seconds))
            for found in match.metadata_list
            if not found.path.endswith("/")
        ]

    def open(self, path: str) -> IO[bytes]:
        return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def upload(self, file: IO[bytes], path: str) -> None:
        with FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED) as target:
            shutil.copyfileobj(file, target, 1 << 24)

    def delete(self, path: str) -> None:
        if FileSystems.exists(path):
            FileSystems.delete([path])
