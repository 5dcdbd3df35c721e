"""A folder as one file, named by its content.

A SavedModel is several files and differs from one saving to the next. As one file it cannot end
up a mix of two attempts, and it can cross a store that TensorFlow does not know.
"""

import contextlib
import contextvars
import hashlib
import io
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from beam_jobs import storage
from beam_jobs.job.run import Run

_WRITTEN_AT_ONCE = 16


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
    with (
        zipfile.ZipFile(io.BytesIO(storage.read(path))) as archive,
        ThreadPoolExecutor(_WRITTEN_AT_ONCE) as pool,  # a wide job has a file per vocabulary
    ):

        def write(name: str) -> None:
            storage.write(storage.join(folder, name), archive.read(name), durable)

        # In the step's context, so that its receipt lists them.
        names = sorted(archive.namelist())
        for written in [pool.submit(contextvars.copy_context().run, write, n) for n in names]:
            written.result()
        return names


@contextlib.contextmanager
def unpacked(run: Run, path: str) -> Iterator[str]:
    with run.local_folder() as folder:
        unpack(path, folder)
        yield folder
