"""Google Cloud Storage through TensorFlow, so that `load` reads it without Beam."""

import contextlib
import io
import shutil
from typing import IO

import tensorflow as tf

from beam_jobs.storage.store import FileInfo, RangeReader, RemoteStore


class GFileStore(RemoteStore):
    def stat(self, path: str) -> FileInfo | None:
        try:
            status = tf.io.gfile.stat(path)
        except tf.errors.NotFoundError:
            return None
        return (
            None if status.is_directory else FileInfo(path, status.length, str(status.mtime_nsec))
        )

    def walk(self, folder: str) -> list[FileInfo]:
        paths = (
            f"{parent.rstrip('/')}/{name}"
            for parent, _, names in tf.io.gfile.walk(folder)
            for name in names
        )
        return [info for info in map(self.stat, paths) if info]

    def open(self, path: str) -> IO[bytes]:
        info = self.stat(path)
        if info is None:
            raise FileNotFoundError(f"No such object: {path}")
        file = tf.io.gfile.GFile(path, "rb")

        def fetch(start: int, stop: int) -> bytes:
            file.seek(start)
            return bytes(file.read(stop - start))

        return io.BufferedReader(RangeReader(fetch, info.size), 1 << 17)

    def upload(self, file: IO[bytes], path: str) -> None:
        tf.io.gfile.makedirs(path.rpartition("/")[0])
        with tf.io.gfile.GFile(path, "wb") as target:
            target.write(b"")  # GFile creates nothing until its first write
            shutil.copyfileobj(file, target, 1 << 24)

    def delete(self, path: str) -> None:
        with contextlib.suppress(tf.errors.NotFoundError):
            tf.io.gfile.remove(path)
