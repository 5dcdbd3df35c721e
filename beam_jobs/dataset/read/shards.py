"""Reads a dataset's shards without TensorFlow, and checks that they are the ones it was given."""

import bisect
import io
import itertools
import struct
import zlib
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from beam_jobs import storage
from beam_jobs.dataset.index import SeekPoint, read_index
from beam_jobs.dataset.manifest import Shard, Split
from beam_jobs.errors import DataError

TAIL_BYTES = 8
_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
FRAME_BYTES = _HEADER.size + _FOOTER_BYTES  # what TFRecord adds to the data of each record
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
    first, _ = locate(split.shards, start)
    checks = (itertools.repeat(folder), split.shards, (n >= first for n in range(count)))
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


def locate(shards: Sequence[Shard], record: int) -> tuple[int, int]:
    """The number of the shard that holds a split's `record`, and the record's number in it."""
    starts = list(itertools.accumulate((shard.records for shard in shards), initial=0))
    number = bisect.bisect_right(starts, record) - 1
    return number, record - starts[number]


def read_records(
    folder: str, shard: Shard, compression: str, first: int = 0
) -> Generator[bytes, None, None]:
    """The shard's records from `first` on, each checked against its checksum."""
    path = storage.join(folder, shard.path)
    point = read_index(storage.join(folder, shard.index)).seek_point(first)
    record = point.record
    try:
        with storage.open_file(path) as file:
            stream = _uncompressed(file, point, compression)
            for record in range(point.record, shard.records):
                data, crc = _read_frame(stream)
                if record >= first:
                    yield _checked(data, crc)
    except FileNotFoundError:
        raise DataError(f"The shard {path} is missing.") from None
    except (ValueError, struct.error, zlib.error) as error:
        raise DataError(f"The shard {path} is damaged at record {record}: {error}.") from None


def _read_frame(stream: IO[bytes]) -> tuple[bytes, bytes]:
    length, _ = _HEADER.unpack(stream.read(_HEADER.size))
    if length >= 2**31:
        raise ValueError("its length is impossible")
    data, crc = stream.read(length), stream.read(_FOOTER_BYTES)
    if len(crc) < _FOOTER_BYTES:
        raise ValueError("the file ends early")
    return data, crc


def _checked(data: bytes, crc: bytes) -> bytes:
    # Imported here because `load` uses this module, and must get by without google-crc32c.
    from beam_jobs.tfrecord import masked_crc

    if masked_crc(data) != int.from_bytes(crc, "little"):
        raise ValueError("its checksum is wrong")
    return data


def _uncompressed(file: IO[bytes], point: SeekPoint, compression: str) -> IO[bytes]:
    file.seek(point.file_offset)
    return io.BufferedReader(_Inflater(file), 1 << 16) if compression == "gzip" else file


class _Inflater(io.RawIOBase):
    """Inflates a gzip file from one of its full-flush points."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._inflate = zlib.decompressobj(-zlib.MAX_WBITS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflate.eof:
            compressed = self._inflate.unconsumed_tail or self._file.read(1 << 16)
            data = self._inflate.decompress(compressed, len(buffer))
            if data or not compressed:
                buffer[: len(data)] = data
                return len(data)
        return 0
