"""What formats share whose records each name only the fields that they have."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.base import Reader
from beam_jobs.inputs.raw import SEARCH_ROWS, Part, Raw, Request

_SEARCH_BYTES = 512 * limits.MIB


class RecordReader(Reader):
    lists_columns = False

    @abstractmethod
    def spellings(self, name: str) -> list[bytes]:
        """Bytes of which a file that has the field must hold one."""

    def later_names(
        self, request: Request, files: Iterable[InputFile], first: Raw, absent: list[str]
    ) -> Iterable[str]:
        names, rows, searched = dict.fromkeys(first.columns), 0, list(files)
        is_utf8 = first.spelling.encoding in ("", "utf-8")
        if names and is_utf8 and not self._are_mentioned(absent, searched):
            return ()
        for raw, _ in self.read_files(request, searched, Part()):
            names |= dict.fromkeys(raw.columns)
            rows += raw.rows
            if names.keys() >= set(absent) or rows > SEARCH_ROWS:
                break
        if not names and first.faults:
            raise DataError(f"{searched[0].path}: {next(iter(first.faults.values())).reason}.")
        return names

    def _are_mentioned(self, names: list[str], files: Sequence[InputFile]) -> bool:
        """A search of the bytes, which refuses a misspelt name far sooner than a parse would."""
        unseen, budget = list(map(self.spellings, names)), _SEARCH_BYTES
        for file in files:
            tail = b""
            for block in streams.read_blocks(file.path, limits.MIB):
                data, tail = tail + block, block[-4096:]
                unseen = [ways for ways in unseen if not any(way in data for way in ways)]
                budget -= len(block)
                if not unseen or budget < 0:
                    return not unseen
        return False
