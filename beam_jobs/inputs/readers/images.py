"""A folder of images: each file is a row of `image`, `label` (its folder) and `path`."""

import os
from collections.abc import Iterator

import pyarrow as pa

from beam_jobs import limits
from beam_jobs.inputs.raw import Fault, Part, Raw, Request, Spelling
from beam_jobs.inputs.readers import streams

IMAGE = "image"


def split(request: Request, path: str, task_bytes: int) -> list[Part]:
    return [Part()]


def read(request: Request, path: str, part: Part) -> Iterator[Raw]:
    content, faults = b"", {}
    if request.wanted is None or IMAGE in request.wanted:
        with streams.open_stored(path) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if size > limits.INPUT_RECORD_BYTES:
                limit = limits.INPUT_RECORD_BYTES // limits.MIB
                faults[0] = Fault(IMAGE, path, f"the file is larger than the limit of {limit} MiB")
            elif not (content := file.read()):
                faults[0] = Fault(IMAGE, path, "the file is empty")
    values = {IMAGE: content, "label": os.fsencode(path.split("/")[-2]), "path": os.fsencode(path)}
    columns = {name: pa.array([value], pa.large_binary()) for name, value in values.items()}
    yield Raw(1, columns, Spelling(missing_values=request.options.missing_values or ()), faults)
