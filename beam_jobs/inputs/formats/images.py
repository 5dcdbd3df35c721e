"""A folder of images: each file is a row of `image`, `label` (its folder) and `path`."""

import os
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.files import IMAGE_SUFFIXES
from beam_jobs.inputs.formats.base import Reader
from beam_jobs.inputs.raw import FILE, Fault, Part, Raw, Request, Spelling
from beam_jobs.inputs.values.images import BadImage, is_image, read_file

IMAGE = "image"

_HINT = "To read a table that lies among images, name it in `input.path`."


class Images(Reader):
    name = "images"
    suffixes = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
    is_row_per_file = True
    lists_columns = False

    def recognises(self, head: bytes, name: str) -> bool:
        return is_image(head)

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        content, faults = b"", {}
        if request.wanted is None or IMAGE in request.wanted:
            try:
                if not (content := read_file(path)):
                    raise BadImage("the file is empty")
            except BadImage as problem:
                faults[0] = Fault(IMAGE, path, str(problem))
        label = os.fsencode(path.split("/")[-2])
        values = {IMAGE: content, "label": label, "path": os.fsencode(path)}
        if request.wanted:
            values[FILE] = values["path"]
        columns = {name: pa.array([value], pa.large_binary()) for name, value in values.items()}
        spelling = Spelling(missing_values=request.options.missing_values or ())
        yield Raw(1, columns, spelling, faults, hint=_HINT)

    def adapt(self, column: Column) -> Column:
        """The column with `decode: image` if it asks for numbers, which can only be the pixels."""
        if column.sources != (IMAGE,) or column.dtype == "string" or column.decode:
            return column
        shape = column.shape
        if shape is not None and (len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,))):
            raise JobError(
                f"{column.setting}: an image's shape is [height, width] or [height, width, 1|3|4], "
                f"not {list(shape)}."
            )
        return replace(column, decode="image")
