"""Gives this package to Beam, which installs it on the workers of a cluster."""

import atexit
import functools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import beam_jobs

_METADATA = "Metadata-Version: 2.1\nName: beam-jobs\nVersion: {}\n"
_WHEEL = "Wheel-Version: 1.0\nGenerator: beam-jobs\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def source_files() -> Iterator[tuple[str, bytes]]:
    """The name and content of each module of the package."""
    package = Path(beam_jobs.__path__[0])
    for folder, _, names in sorted(os.walk(package, followlinks=True)):
        for path in (Path(folder, name) for name in sorted(names) if name.endswith(".py")):
            yield path.relative_to(package.parent).as_posix(), path.read_bytes()


@functools.cache
def wheel() -> str:
    """The path of a wheel of the running code, for `--extra_package`.

    It is packed here because an installed package has no setup.py to build one with. It names no
    requirements, so a worker fetches nothing.
    """
    folder, version = tempfile.mkdtemp(prefix="beam-jobs-"), beam_jobs.__version__
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    info = f"beam_jobs-{version}.dist-info"
    files = dict(source_files()) | {
        f"{info}/METADATA": _METADATA.format(version).encode(),
        f"{info}/WHEEL": _WHEEL.encode(),
    }
    path = os.path.join(folder, f"beam_jobs-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in files))
    return path
