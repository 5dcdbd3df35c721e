"""Small helpers that several test folders share."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np

import beam_jobs

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "beam_jobs"]


def command(*arguments, **options):
    """Runs `beam-jobs` as a process. One that starts a pipeline takes some 8 s, so use few."""
    options = {"capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], check=False, **options)


def write_csv(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return path


def load_all(path, split="train", **options):
    """Every record of a split, stacked: name to `[records, ...]`."""
    dataset = beam_jobs.load(path, split, **options)
    records = list(dataset.as_numpy_iterator())
    return {name: np.array([record[name] for record in records]) for name in dataset.element_spec}


def shard_bytes(path):
    splits = beam_jobs.describe(path).splits.values()
    return [(Path(path) / shard.path).read_bytes() for split in splits for shard in split.shards]
