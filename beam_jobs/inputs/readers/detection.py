"""Which format a file has, by its content and else by its name, and that format's reader."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import IMAGE_SUFFIXES, InputFile
from beam_jobs.inputs.raw import Part, Raw, Request
from beam_jobs.inputs.readers import images, jsonl, npz, parquet, streams, tfrecord
from beam_jobs.inputs.readers.csv import reader as csv
from beam_jobs.inputs.readers.csv import small
from beam_jobs.inputs.values.image_header import is_image
from beam_jobs.tfrecord import starts_with_record

READERS = {
    "csv": csv,
    "jsonl": jsonl,
    "parquet": parquet,
    "tfrecord": tfrecord,
    "npz": npz,
    "images": images,
}
_BY_NAME = {
    "csv": re.compile(r".*\.(csv|tsv|tab|psv)"),
    "jsonl": re.compile(r".*\.(jsonl|ndjson|json)"),
    "parquet": re.compile(r".*\.(parquet|parq|pq)"),
    "tfrecord": re.compile(r".*\.(tfrecords?|tfrec|tfr)(-\d+-of-\d+)?"),
    "npz": re.compile(r".*\.npz"),
}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x93NUMPY": "one NumPy array; save it with numpy.savez, which names it",
    b"\x89HDF": "an HDF5 file; save its arrays with numpy.savez",
    b"ARROW1": "an Arrow file; save it as Parquet",
    b"SQLite format": "a database; export the table as CSV",
    b"%PDF-": "a PDF document; leave it out of `input.path`",
}


def format_of(options: Input, file: InputFile) -> str | None:
    """None for a file without content, which has no rows in any format but `images`."""
    name = file.path.rpartition("/")[2].lower()
    if options.format == "images" or (not options.format and name.endswith(IMAGE_SUFFIXES)):
        return "images"
    if not file.size:
        if options.format in ("parquet", "npz") or name.endswith((".parquet", ".npz")):
            raise DataError(f"{file.path} is cut: it has 0 bytes, and not even a list of columns.")
        return None
    if options.format:
        return options.format
    head = streams.read_head(file.path, 512)
    if not head:
        return None
    if starts_with_record(head):
        return "tfrecord"
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if is_image(head):
        return "images"
    if head.startswith(b"PK\x03\x04") and not name.endswith((".xlsx", ".ods")):
        return "npz"
    for magic, what in {**_UNREADABLE, b"PK\x03\x04": "a workbook; save it as CSV"}.items():
        if head.startswith(magic):
            raise DataError(f"{file.path} is {what}.")
    name = re.sub(r"\.(gz|gzip|bz2|xz|zst)$", "", name)
    for format, pattern in _BY_NAME.items():
        if pattern.fullmatch(name):
            return format
    text = head.decode(streams.detect_encoding(head, options.encoding), "ignore")
    if streams.is_binary(text):
        return "tfrecord"  # shards often have no suffix, and this one's first length is damaged
    return "jsonl" if re.match(r'[\s\ufeff]*(\[\s*)?\{\s*["}]', text) else "csv"


def read_raw(request: Request, file: InputFile, part: Part) -> Iterator[Raw]:
    return _read_as(format_of(request.options, file), request, file, part)


def _read_as(format: str | None, request: Request, file: InputFile, part: Part) -> Iterator[Raw]:
    for raw in READERS[format].read(request, file.path, part) if format else ():
        raw.detected = {"format": format, **raw.detected}
        yield raw


def read_numbered(
    request: Request, files: Sequence[InputFile], part: Part
) -> Iterator[tuple[Raw, np.ndarray]]:
    """The batches of several files, or of a part of one, with each row's file number."""

    def kind(file: InputFile) -> tuple[str | None, bool]:
        return format_of(request.options, file), file.size <= small.SMALL_BYTES

    for (format, is_small), group in itertools.groupby(files, kind):
        if format == "csv" and is_small and len(files) > 1:
            yield from small.read_together(request, list(group))
            continue
        for file in group:
            for raw in _read_as(format, request, file, part):
                yield raw, np.full(raw.rows, file.number)
