import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "beam_jobs/__init__.py").read_text())[0]
TOKENIZERS = ["tokenizers>=0.23", "jinja2>=3.1.6"]  # transformers does not allow tokenizers 1 yet
TRANSFORMS = [f"beam_jobs.{name}" for name in find_packages(include=["transforms*"])]
S3 = ["s3fs>=2026.9", "boto3"]  # a worker fetches our code through Beam, which uses boto3

setup(
    name="beam-jobs",
    version=VERSION,
    description="Raw data to training-ready TFRecords: global ids, one-hot strings, cursor windows",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    # We take one import name. The link beam_jobs/transforms is absent from a zip of the source.
    packages=sorted({*find_packages(include=["beam_jobs*"]), *TRANSFORMS}),
    package_dir={"beam_jobs": "beam_jobs", "beam_jobs.transforms": "transforms"},
    package_data={"": ["*.css", "py.typed"]},
    python_requires=">=3.10,<3.14",
    # constraints.txt has the exact versions that the tests run with.
    install_requires=[
        "apache-beam>=2.77,<2.78; python_version >= '3.11'",
        "apache-beam>=2.75,<2.76; python_version < '3.11'",
        "tensorflow>=2.21,<2.22",
        "tensorflow-transform>=1.21,<1.22",
        "tfx-bsl>=1.21,<1.22",
        "numpy>=2.2,<3",
        "pyarrow>=21,<26",
        "google-crc32c>=1.7,<2",
        "pydantic>=2.12,<3",
        "pandas>=2.2,<4",
        "pillow>=11",
        "h5py>=3.11,<4",
        "charset-normalizer>=3.4,<4",
        "pyyaml>=6,<7",
        "rich>=13",
        "gcsfs>=2026.12",  # earlier ones can mix two versions of an object in ranged reads
    ],
    extras_require={
        "s3": S3,
        "tokenizers": TOKENIZERS,
        "test": [
            *TOKENIZERS,
            *S3,
            "gcp-storage-emulator",
            "chess",
            "hypothesis",
            "jsonschema",
            "ipykernel",
            "nbclient",
            "pytest",
            "pytest-xdist",
        ],
        "lint": ["import-linter", "mypy", "ruff", "types-PyYAML"],
    },
    entry_points={"console_scripts": ["beam-jobs = beam_jobs.cli.main:main_and_exit"]},
)
