"""The read stage, cut short after a few seconds."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from beam_jobs import inputs, limits
from beam_jobs.blocks import reading as read_stage
from beam_jobs.blocks.reading import ReadResult
from beam_jobs.inputs import Batch, InputFile, ReadTask
from beam_jobs.job.run import Run

_MOST_ROWS = 4_000_000
_MOST_BYTES = 300 * limits.MIB


@dataclass(frozen=True)
class Reading:
    portions: list[ReadResult]  # one for each entry of `input.path`
    factors: list[float]  # all of its rows over those that were read

    @property
    def is_whole(self) -> bool:
        return max(self.factors) == 1

    @property
    def factor(self) -> float:
        counts = [portion.rows for portion in self.portions]
        return sum(n * f for n, f in zip(counts, self.factors, strict=True)) / max(sum(counts), 1)


def read_input(run: Run, files: Sequence[InputFile], seconds: float) -> Reading:
    """Each split that `input.path` names gets a share of the time, so that all are sampled."""
    reading, names = Reading([], []), list(run.job.input.split_names)
    how = dataclasses.replace(read_stage.Reading.of(run), order=None)
    started, rows, size = None, 0, 0
    for number, name in enumerate(names):
        own = [file for file in files if file.split == name]
        writer = read_stage.RowWriter(run.work, how, (number, 0), number, starts_file=True)
        seen, factor, share = 0, 1.0, (number + 1) / len(names)
        for batch in _batches(run, own):
            # From the first batch on, since decoding an image starts by importing TensorFlow.
            started = started or time.process_time()
            is_late = time.process_time() - started >= seconds * share
            if seen and (is_late or max(rows / _MOST_ROWS, size / _MOST_BYTES) > share):
                factor = max(_estimate(run, own), seen + _extent(run, batch) + 1) / seen
                break
            writer.add(batch)
            if writer.is_past_limit:
                break
            seen += _extent(run, batch)
            rows, size = rows + batch.table.num_rows, size + batch.table.nbytes
        reading.portions.append(writer.finish({}, is_complete=not writer.is_past_limit))
        reading.factors.append(factor)
    return reading


def _batches(run: Run, files: Sequence[InputFile]) -> Iterator[Batch]:
    assert run.source
    # Not `plan_tasks`, which reads a large file to its end to find where it can be cut.
    for group in inputs.group_files(files):
        task = ReadTask((group[0].number, 0), group[0].split, group, sum(f.size for f in group))
        yield from inputs.read_task(run.source, task)


def _is_prose(run: Run) -> bool:
    """A whole text file may be one source row, so such input is measured in bytes."""
    return bool(run.job.input.tokenize) and run.job.input.is_prose


def _extent(run: Run, batch: Batch) -> int:
    return batch.text_bytes if _is_prose(run) else len(batch.files)


def _estimate(run: Run, files: Sequence[InputFile]) -> int:
    assert run.source
    return sum(f.size for f in files) if _is_prose(run) else inputs.estimate_rows(run.source, files)
