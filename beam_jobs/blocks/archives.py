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
from beam_jobs.job.work import WorkFile, WorkFolder


def pack(work: WorkFolder, folder: str) -> WorkFile:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for info in storage.walk(folder):
            archive.writestr(info.path[len(folder) + 1 :], storage.read(info.path))
    content = buffer.getvalue()
    name = f"archives/{hashlib.sha256(content).hexdigest()}.zip"
    return work.write(name, lambda file: file.write(content))


def unpack(work: WorkFolder, packed: WorkFile, folder: str, durable: bool = False) -> list[str]:
    """Returns the names of the files."""
    with zipfile.ZipFile(io.BytesIO(storage.read(work.path_of(packed.name)))) as archive:
        names = sorted(archive.namelist())
        for name in names:
            storage.write(storage.join(folder, name), archive.read(name), durable)
    return names


@contextlib.contextmanager
def unpacked(work: WorkFolder, packed: WorkFile) -> Iterator[str]:
    with work.local_folder() as folder:
        unpack(work, packed, folder)
        yield folder
