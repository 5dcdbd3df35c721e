"""A folder as one file, named by its content.

A SavedModel is several files and differs from one saving to the next. As one file it cannot end
up a mix of two attempts, and it can cross a store that TensorFlow does not know.
"""

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Iterator

from beam_jobs import storage
from beam_jobs.job.run import Run


def pack(run: Run, folder: str) -> str:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for info in storage.walk(folder):
            archive.writestr(info.path[len(folder) + 1 :], storage.read(info.path))
    content = buffer.getvalue()
    path = run.scratch(f"archives/{hashlib.sha256(content).hexdigest()}.zip")
    storage.write(path, content)
    return path


def unpack(path: str, folder: str, durable: bool = False) -> list[str]:
    """Returns the names of the files."""
    with zipfile.ZipFile(io.BytesIO(storage.read(path))) as archive:
        names = sorted(archive.namelist())
        for name in names:
            storage.write(storage.join(folder, name), archive.read(name), durable)
    return names


@contextlib.contextmanager
def unpacked(run: Run, path: str) -> Iterator[str]:
    with run.local_folder() as folder:
        unpack(path, folder)
        yield folder
