"""The files that `decode: image_file` reads are input too, though `input.path` lists none."""

import hashlib
import os
from collections.abc import Sequence
from posixpath import dirname

from beam_jobs import storage
from beam_jobs.config import Job
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats.registry import read_files
from beam_jobs.inputs.joins import open_source
from beam_jobs.inputs.source import NoRowsError
from beam_jobs.inputs.values import images, packed


def stamp_images(job: Job, files: Sequence[InputFile]) -> str:
    """A hash that changes whenever one of the image files that the input names is written.

    Folders are listed, which a store does in bulk.
    """
    try:
        source = open_source(job, files)
    except NoRowsError:
        return ""
    columns = [column for column in source.columns if column.decode == "image_file"]
    paths = {
        path
        for raw in read_files(source.request, files)
        for column in columns
        for path in images.named_paths(column, *packed.present_cells(column, raw))
    }
    digest, listed = hashlib.sha256(), "\0"
    for folder in sorted({storage.join(dirname(path), "") for path in paths}):
        if not folder.startswith(listed):
            listed = folder
            for info in sorted(storage.walk(dirname(folder)), key=lambda info: info.path):
                if info.path in paths:
                    digest.update(os.fsencode(f"{info.path}\0{info.size}\0{info.stamp}\0"))
    return digest.hexdigest()
