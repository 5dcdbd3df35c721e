"""fsspec's store in memory, with the ETags and the separate readers of a real one."""

import hashlib
import io

from fsspec.implementations.memory import MemoryFileSystem


class _Reader(io.BytesIO):
    @property
    def size(self):
        return len(self.getvalue())


class MemoryStore(MemoryFileSystem):
    def info(self, path, **options):
        entry = super().info(path, **options)
        if entry["type"] == "file":
            entry["ETag"] = hashlib.md5(self.cat_file(path)).hexdigest()
        return entry

    def find(self, path, detail):
        below = self._strip_protocol(path) + "/"
        return {name: self.info(name) for name in list(self.store) if name.startswith(below)}

    def open(self, path, mode, **_):
        return _Reader(self.cat_file(path))

    def put_file(self, local, path):
        with open(local, "rb") as file, super().open(path, "wb") as copy:
            copy.write(file.read())
