import contextlib
import io
import shutil
from types import SimpleNamespace

import pytest

from examples import run_all


@pytest.fixture(scope="session")
def bundled(tmp_path_factory):
    """A copy of the examples' job files after one run: `folder`, `data`, `out` and `printed`."""
    folder = tmp_path_factory.mktemp("bundled examples")
    for job in run_all.HERE.glob("*.yaml"):
        shutil.copy(job, folder)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run_all.run_all(folder)
    return SimpleNamespace(
        folder=folder, data=folder / "data", out=folder / "out", printed=printed.getvalue()
    )
