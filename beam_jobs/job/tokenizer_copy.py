"""Takes the job's tokenizer to the workers, which cannot open the driver's files.

It goes through the work folder, since it may be larger than a runner allows a pipeline to be.
"""

from collections.abc import Mapping
from dataclasses import replace

from beam_jobs import storage
from beam_jobs.config import Job, tokenizer
from beam_jobs.dataset.manifest import TOKENIZER_FILE_NAME
from beam_jobs.job.run import Run


def with_copy(run: Run) -> Run:
    """A settled run whose source opens a copy. The source holds the chat template itself."""
    source = run.source
    steps = source.rules.steps if source else None
    if not (source and steps and steps.tokenizer and (file := steps.tokenizer.file)):
        return run
    storage.write(path := run.work.path_of(TOKENIZER_FILE_NAME), file.content)
    steps = replace(steps, tokenizer=replace(steps.tokenizer, file=replace(file, path=path)))
    return replace(run, source=replace(source, rules=replace(source.rules, steps=steps)))


def read_files(job: Job) -> dict[str, bytes]:
    """The tokenizer and what lies beside it, by name, for a run that a worker will settle."""
    if not (keys := job.input.tokenize) or not keys.file:
        return {}
    beside = {name: path for name, path in keys.chat_files.items() if storage.stat(path)}
    return {
        n: tokenizer.read(path) for n, path in {TOKENIZER_FILE_NAME: keys.file, **beside}.items()
    }


def job_with_copies(run: Run, files: Mapping[str, bytes]) -> Job:
    """Writes what `read_files` gave into the work folder, and gives the job that reads it there."""
    job = run.job
    if not (files and job.input.tokenize):
        return job
    for name, content in files.items():
        storage.write(run.work.path_of(name), content)
    keys = job.input.tokenize.model_copy(update={"by": run.work.path_of(TOKENIZER_FILE_NAME)})
    return job.model_copy(update={"input": job.input.model_copy(update={"tokenize": keys})})
