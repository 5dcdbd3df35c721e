"""The environment of the other tools, whose requirements do not go with TensorFlow's."""

import functools
import os
import subprocess
import sys
import venv
from pathlib import Path


@functools.cache
def python(data: Path, name: str = "peers") -> str:
    """Builds it from NAME.txt on first use, unless BEAM_JOBS_NAME_PYTHON names one."""
    if given := os.environ.get(f"BEAM_JOBS_{name.upper()}_PYTHON"):
        return given
    home = data / name
    program = str(home / "bin" / "python")
    if not home.exists():
        venv.create(home, symlinks=True)
    requirements = Path(__file__).with_name(f"{name}.txt")
    install = ["uv", "pip", "install", "--quiet", "--python", program, "-r", str(requirements)]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return program
