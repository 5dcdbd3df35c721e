"""Any other file system that Beam knows, such as hdfs:// and azfs://."""

import re
import shutil
from collections.abc import Sequence
from typing import IO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from beam_jobs.errors import JobError
from beam_jobs.storage.store import FileInfo, RemoteStore


def configure(arguments: Sequence[str]) -> None:
    FileSystems.set_options(PipelineOptions(list(arguments)))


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
        # Beam lists by pattern only, and has no way to escape a wildcard in a name.
        prefix = folder.rstrip("/") + "/"
        (match,) = FileSystems.match([re.sub(r"[*[]", "?", prefix) + "**"])
        return [
            FileInfo(found.path, found.size_in_bytes, str(found.last_updated_in_seconds))
            for found in match.metadata_list
            if found.path.startswith(prefix) and not found.path.endswith("/")
        ]

    def open(self, path: str) -> IO[bytes]:
        if not FileSystems.exists(path):  # each file system has an error of its own for this
            raise FileNotFoundError(f"No such object: {path}")
        return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def upload(self, file: IO[bytes], path: str) -> None:
        with FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED) as target:
            shutil.copyfileobj(file, target, 1 << 24)

    def delete(self, path: str) -> None:
        if FileSystems.exists(path):
            FileSystems.delete([path])
