"""Reads the input as a draft would, well past the sample, and mends what fails."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from beam_jobs import inputs
from beam_jobs.blocks.provenance import describe_reject
from beam_jobs.config import Job, read_job
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import InputFile, ReadTask
from beam_jobs.job import preparation
from beam_jobs.tools.init.draft import Draft
from beam_jobs.tools.init.guess import Guess

_SECONDS = 2.0
_MOST_BAD = 0.1  # a column that spoils more of the rows costs more than it brings
_MOST_BAD_IMAGES = 0.5  # which are files of their own
_SPARE_BAD = 0.01  # allowed for among rows that were not read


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


def try_out(draft: Draft, files: Sequence[InputFile]) -> None:
    images = [guess for guess in draft.kept.values() if guess.is_image]
    while True:
        try:
            trial = _read(draft, files)
        except (JobError, DataError) as error:
            blamed = [name for name in draft.kept if str(error).startswith(f"features.{name}: ")]
            if not blamed or not _give_up(draft.kept[blamed[0]], str(error).split(": ", 1)[1]):
                raise
            continue
        if trial.has_total:
            draft.input.set("total_row", "skip", "the last row is a total; `keep` makes it data")
            continue
        limit = trial.rows * (_MOST_BAD_IMAGES if images else _MOST_BAD)
        worst = max(draft.kept.values(), key=lambda guess: trial.rejected[guess.column])
        reason = (
            f"{trial.rejected[worst.column]:,} of {trial.rows:,} rows do not fit these settings"
        )
        if trial.rejected[worst.column] <= limit or not _give_up(worst, reason):
            break
    if trial.rejected.total() > limit:
        seems = f"{draft.sample.reader.name} that is damaged, or whose rows are of several kinds"
        if "header" in draft.sample.reader.keys and trial.rejected[None]:
            seems = (
                "text whose lines have unequal numbers of fields, such as a log, a report or "
                "several tables. `input.format: text` reads it as text"
            )
        raise DataError(
            f"{trial.rejected.total():,} of {trial.rows:,} rows cannot be read, such as "
            f"{trial.example}. The input seems to be {seems}."
        )
    draft.bad_rows, draft.bad_rows_remark = _allowance(trial, images)
    draft.has_bad_rows = bool(trial.examples)


def _give_up(guess: Guess, reason: str) -> bool:
    """Text is the last resort, and stays."""
    if guess.settings.get("dtype") != "string":
        guess.left_out(reason)
    return not guess.is_kept


def _allowance(trial: Trial, images: Sequence[Guess]) -> tuple[float, str]:
    """`bad_rows.max`, and why."""
    seen, unreadable = trial.rejected.total(), sum(guess.unreadable for guess in images)
    remark = f"{seen:,} of {trial.rows:,} rows are bad, such as {trial.example}; " if seen else ""
    if not trial.is_whole:
        share = _SPARE_BAD + 2 * (seen / trial.rows + unreadable)
        return min(math.ceil(share * 100) / 100, 0.99), f"{remark}not all rows were read"
    if images:
        spare = math.ceil((_SPARE_BAD + unreadable) * trial.rows)
        return seen + spare, f"{remark}an image may turn out to be damaged"
    return seen, remark.removesuffix("; ")


def _read(draft: Draft, files: Sequence[InputFile]) -> Trial:
    if not draft.kept:
        guess = next(iter(draft.guesses.values()))
        own = {key: value for key, value in guess.settings.items() if key == "from"}
        guess.settings, guess.is_kept = own | {"dtype": "string"}, True
        guess.remark += "; kept as text, since a job needs a feature"
    features = {  # Images are read as text, since decoding them would import TensorFlow.
        name: {"from": guess.column, "dtype": "string"} if guess.is_image else guess.settings
        for name, guess in draft.kept.items()
    }
    job = job_of({"input": draft.input.values, "features": features})
    source, trial = inputs.open_source(job, files), Trial()
    preparation.settle(preparation.declare(job), source)  # for its checks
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
