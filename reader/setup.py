"""The light install: the same source, with only what reading a dataset needs."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).resolve().parent.parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "beam_jobs/__init__.py").read_text())[0]
TRANSFORMS = [f"beam_jobs.{name}" for name in find_packages(str(ROOT), include=["transforms*"])]

setup(
    name="beam-jobs-reader",
    version=VERSION,
    description="Reads the datasets of beam-jobs as NumPy arrays, without TensorFlow or Beam",
    license="MIT",
    # By their real folder too, since a clone on Windows lacks the link beam_jobs/transforms.
    packages=sorted({*find_packages(str(ROOT), include=["beam_jobs*"]), *TRANSFORMS}),
    package_dir={"beam_jobs": "../beam_jobs", "beam_jobs.transforms": "../transforms"},
    package_data={"": ["*.css", "py.typed"]},
    include_package_data=False,
    python_requires=">=3.10",
    install_requires=[
        "numpy>=2.2,<3",
        "pyarrow>=21,<28",
        "google-crc32c>=1.7,<2",
        "pydantic>=2.12,<3",
        "pyyaml>=6,<7",
        "rich>=13",
        "pillow>=11",
        "pandas>=2.2,<4",  # for the times that `prepare` reads; nothing else imports it
    ],
    extras_require={
        "s3": ["s3fs>=2026.9"],
        "gs": ["gcsfs>=2026.12"],
        "tokenizers": ["tokenizers>=0.23", "jinja2>=3.1.6"],
    },
    entry_points={"console_scripts": ["beam-jobs = beam_jobs.cli.main:main_and_exit"]},
)
