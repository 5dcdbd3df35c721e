"""Reads the input as a job would, for a few seconds, and counts the bad rows."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from beam_jobs import inputs
from beam_jobs.blocks.ledger import describe_reject
from beam_jobs.config import Job, read_job
from beam_jobs.inputs import InputFile, ReadTask
from beam_jobs.job import preparation

_SECONDS = 2.0


@dataclass
class Trial:
    rows: int = 0  # of the source
    is_whole: bool = True
    rejected: Counter[str | None] = field(default_factory=Counter)  # by column
    examples: dict[str | None, str] = field(default_factory=dict)  # likewise
    has_total: bool = False

    @property
    def example(self) -> str:
        return self.examples[self.rejected.most_common(1)[0][0]]


def job_of(sections: dict[str, Any]) -> Job:
    """With an output that no input can lie in, and room for bad rows."""
    return read_job(sections | {"output": "/beam-jobs-has-no-output", "bad_rows": {"max": 0.99}})


def read_as(job: Job, files: Sequence[InputFile]) -> Trial:
    source, trial = inputs.open_source(job, files), Trial()
    preparation.make_run(preparation.make_request(job), source.columns, source)  # for its checks
    deadline = time.process_time() + _SECONDS
    for group in inputs.group_files(files):
        task = ReadTask((group[0].number, 0), group[0].split, group, sum(f.size for f in group))
        for batch in inputs.read_task(source, task):
            if trial.rows and time.process_time() > deadline:
                trial.is_whole = False
                return trial
            trial.rows += 0 if batch.continues else len(batch.files)
            for bad in batch.bad.to_pylist():
                trial.rejected[bad["column"]] += 1
                trial.has_total |= "`input.total_row`" in bad["reason"]
                place = {"file": files[batch.files[bad["index"]]].path, "row": None}
                trial.examples.setdefault(bad["column"], describe_reject(bad | place))
    return trial
