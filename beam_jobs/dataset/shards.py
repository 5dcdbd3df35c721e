"""The names of a dataset's shards, and a quick check that they are the ones that were written."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from beam_jobs import storage
from beam_jobs.dataset.manifest import Shard, Split
from beam_jobs.errors import DataError

TAIL_BYTES = 8
_REMOTE_CHECKS_AT_ONCE = 16


def shard_name(split: str, number: int, count: int) -> str:
    width = max(5, len(str(count)))  # equal widths keep name order the same as record order
    return f"{split}-{number:0{width}}-of-{count:0{width}}"


def check_shards(folder: str, name: str, split: Split, start: int = 0) -> None:
    """Raises if a shard is missing, cut, or in another's place.

    It reads a few bytes of each, but none of those that lie wholly before the record `start`.
    """
    count = len(split.shards)
    for number, shard in enumerate(split.shards):
        if not shard.path.endswith(f"/{shard_name(name, number, count)}.tfrecord"):
            raise DataError(
                f"{folder}: the manifest lists {shard.path} as shard {number} of {count}."
            )
    if (listed := sum(shard.records for shard in split.shards)) != split.records:
        raise DataError(f"{folder}: the shards of {name} hold {listed} of {split.records} records.")
    stops = itertools.accumulate(shard.records for shard in split.shards)
    checks = (itertools.repeat(folder), split.shards, (stop > start for stop in stops))
    if storage.is_local(folder):
        list(map(_check_shard, *checks))
    else:
        with ThreadPoolExecutor(_REMOTE_CHECKS_AT_ONCE) as pool:
            list(pool.map(_check_shard, *checks))


def _check_shard(folder: str, shard: Shard, is_needed: bool) -> None:
    path = storage.join(folder, shard.path)
    info = storage.stat(path)
    if info is None:
        raise DataError(f"The shard {path} is missing.")
    if info.size != shard.bytes:
        raise DataError(
            f"The shard {path} has {info.size} bytes; it was written with {shard.bytes}."
        )
    if is_needed and storage.read(path, shard.bytes - TAIL_BYTES).hex() != shard.tail:
        raise DataError(f"The shard {path} is damaged, or another shard has taken its name.")
