"""A Beam file system that lives in this process, under memory://."""

import io
import itertools

from apache_beam.io.filesystem import FileMetadata, FileSystem


class MemoryFileSystem(FileSystem):
    files = {}
    _clock = itertools.count(1)

    @classmethod
    def scheme(cls):
        return "memory"

    def has_dirs(self):
        return False

    def exists(self, path):
        return path in self.files

    def metadata(self, path):
        content, written = self.files[path]
        return FileMetadata(path, len(content), written)

    def _list(self, prefix):
        return [self.metadata(path) for path in list(self.files) if path.startswith(prefix)]

    def open(self, path, *_):
        return io.BytesIO(self.files[path][0])

    def create(self, path, *_):
        files, clock = self.files, self._clock

        class Writer(io.BytesIO):
            def close(self):
                files[path] = (self.getvalue(), next(clock))
                super().close()

        return Writer()

    def delete(self, paths):
        for path in paths:
            del self.files[path]

    def _unused(self, *_):
        raise NotImplementedError

    # Among them `rename`, which object stores lack.
    join = split = mkdirs = copy = rename = size = last_updated = checksum = _unused
