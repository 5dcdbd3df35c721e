"""`beam-jobs verify`."""

import argparse

from beam_jobs import storage
from beam_jobs.dataset.read.verification import verify
from beam_jobs.tools.wording import counted, printable


def execute(arguments: argparse.Namespace) -> None:
    folder = storage.absolute(arguments.output)
    manifest = verify(folder)
    splits = manifest.splits.values()
    rows = counted(manifest.rows.written, "row")
    records = counted(sum(split.records for split in splits), "record")
    shards = counted(sum(len(split.shards) for split in splits), "shard")
    print(f"{printable(folder)} is ok: {rows} in {records} and {shards}.")
