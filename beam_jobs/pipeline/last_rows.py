"""Lets series go on through `--after`, from the last row of each key."""

import apache_beam as beam

from beam_jobs.blocks import last_rows
from beam_jobs.blocks.last_rows import Handover
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import Deal, Do, Gather, Given


class AddLastRows(beam.PTransform):
    """Adds each key's last row of the days before. It takes and gives `Streams`."""

    def __init__(self, work: Given[WorkFolder], handover: Given[Handover]) -> None:
        super().__init__()
        self._work, self._handover = work, handover

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return streams | Do(last_rows.add_earlier, self._work, self._handover)


class SaveLastRows(beam.PTransform):
    """Saves each key's last row, from which the next day goes on.

    It takes the scanned `Streams`, and gives the name of the file.
    """

    def __init__(self, work: Given[WorkFolder], handover: Given[Handover]) -> None:
        super().__init__()
        self._work, self._handover = work, handover

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return (
            streams
            | Do(last_rows.list_blocks, self._work)
            | Deal()
            | Do(last_rows.find_last, self._work, self._handover)
            | Gather()
            | Do(last_rows.save_last, self._work, self._handover)
        )
