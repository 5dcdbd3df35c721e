"""The registry's functions under their earlier names."""

from beam_jobs.config.input import Input
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.readers.registry import READERS, read_numbered, read_raw, reader_of

__all__ = ["READERS", "format_of", "read_numbered", "read_raw"]


def format_of(options: Input, file: InputFile) -> str:
    return reader_of(options, file).name
