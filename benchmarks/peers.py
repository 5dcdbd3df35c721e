"""The environment of the other tools, whose requirements do not go with TensorFlow's."""

import functools
import os
import subprocess
import sys
import venv
from pathlib import Path

_REQUIREMENTS = Path(__file__).with_name("peers.txt")


@functools.cache
def python(data: Path) -> str:
    """Builds it on first use, unless BEAM_JOBS_PEERS_PYTHON names one."""
    if given := os.environ.get("BEAM_JOBS_PEERS_PYTHON"):
        return given
    home = data / "peers"
    program = str(home / "bin" / "python")
    if not home.exists():
        venv.create(home, symlinks=True)
    install = ["uv", "pip", "install", "--quiet", "--python", program, "-r", str(_REQUIREMENTS)]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return program
