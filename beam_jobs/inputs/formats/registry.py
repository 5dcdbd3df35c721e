"""The formats, and which of them a file has: by its content, and else by its name."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.arrow import Arrow
from beam_jobs.inputs.formats.base import Numbered, Reader
from beam_jobs.inputs.formats.csv.reader import Csv
from beam_jobs.inputs.formats.hdf5 import Hdf5
from beam_jobs.inputs.formats.images import Images
from beam_jobs.inputs.formats.jsonl import JsonLines
from beam_jobs.inputs.formats.npz import Npy, Npz
from beam_jobs.inputs.formats.parquet import Parquet
from beam_jobs.inputs.formats.prose import PlainText
from beam_jobs.inputs.formats.tfrecord import TfRecord
from beam_jobs.inputs.raw import FILE, Part, Raw, Request

# The first to claim a file gets it, and any text resembles a CSV.
_FORMATS = (TfRecord, Parquet, Arrow, PlainText, Images, Npz, Npy, Hdf5, JsonLines, Csv)
READERS: dict[str, Reader] = {kind.name: kind() for kind in _FORMATS}

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"PK\x03\x04": "a workbook; save it as CSV",
    b"SQLite format": "a database; export the table as CSV",
    **dict.fromkeys(
        (b"CDF\x01", b"CDF\x02", b"CDF\x05"), "classic netCDF; convert it with `nccopy -k nc4`"
    ),
    b"%PDF-": "a PDF document; leave it out of `input.path`",
}


def reader_of(options: Input, file: InputFile) -> Reader:
    if options.format:
        return READERS[options.format]
    name = re.sub(r"\.(gz|gzip|bz2|xz|zst)$", "", file.path.rpartition("/")[2].lower())
    readers = READERS.values()
    if implied := next((reader for reader in readers if reader.is_implied_by(options)), None):
        return implied
    named = next(
        (r for r in readers if r.suffixes and re.search(rf"\.({r.suffixes})$", name)), None
    )
    if named and named.is_row_per_file:  # too many to open twice; a wrong one is a bad row
        return named
    head = streams.read_head(file.path, 512) if file.size else b""
    if signed := next((reader for reader in readers if reader.recognises(head, name)), None):
        return signed
    for magic, what in _UNREADABLE.items():
        if head.startswith(magic):
            raise DataError(f"{file.path} is {what}.")
    return named or next(reader for reader in readers if reader.resembles(head, options.encoding))


def read_numbered(request: Request, files: Sequence[InputFile], part: Part) -> Iterator[Numbered]:
    """The batches of several files, or of a part of one, with each row's file number."""
    for reader, group in itertools.groupby(files, lambda file: reader_of(request.options, file)):
        own = {file.number: file for file in group}
        for raw, numbers in reader.read_files(request, list(own.values()), part):
            raw.detected = {"format": reader.name, **raw.detected}
            if request.names_files:
                distinct, which = np.unique(numbers, return_inverse=True)
                paths = [os.fsencode(own[number].path) for number in distinct]
                raw.columns[FILE] = pa.array(paths, pa.large_binary()).take(which)
            yield raw, numbers


def read_files(request: Request, files: Iterable[InputFile]) -> Iterator[Raw]:
    """Reads one file at a time, so that none is opened before its rows are asked for."""
    return (raw for file in files for raw, _ in read_numbered(request, [file], Part()))
