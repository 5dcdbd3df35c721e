"""Whether an output that is already there is the one that a job would write."""

from collections.abc import Sequence

from beam_jobs import storage
from beam_jobs.dataset import shards
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.sources import content_hash, read_sources, sha256_of
from beam_jobs.errors import DataError, JobError, option
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run


def is_up_to_date(
    existing: Manifest, run: Run, files: Sequence[InputFile], overwrite: bool
) -> bool:
    """Whether the existing dataset is intact, and is the one that this run would write.

    Raises if it is another dataset, unless `overwrite` allows replacing it.
    """
    folder = run.job.output.path
    try:
        if files:
            difference = _job_difference(existing, run) or _input_difference(
                folder, existing, files
            )
        else:
            difference = "data in memory is never taken to be the same"
        if not difference:
            check_intact(folder, existing, thoroughly=overwrite)
            return True
    except DataError:  # the same job may always mend its own output
        return False
    if not overwrite:
        raise JobError(
            f"{folder} already holds a dataset, and {difference}. "
            f"Pass {option('overwrite', 'True')} to replace it, or choose another output."
        )
    return False


def _job_difference(existing: Manifest, run: Run) -> str | None:
    if existing.job_sha256 == run.job_sha256:
        return None
    job = run.job.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    job["output"] |= {"path": existing.job["output"]["path"]}  # a dataset may have been moved
    changed = [key for key in {**existing.job, **job} if existing.job.get(key) != job.get(key)]
    referred = "its preprocessing_fn, tokenizer, reused transform or image files"
    return f"the job differs in {', '.join(changed) or referred}"


def _input_difference(folder: str, existing: Manifest, files: Sequence[InputFile]) -> str | None:
    recorded = read_sources(folder, existing)
    paths = [file.path for file in files]
    if paths != recorded.path:
        odd = min(set(paths) ^ set(recorded.path), default=paths[0])
        return f"the input has other files now: {odd} is {'new' if odd in paths else 'gone'}"
    for file, size, stamp, sha256 in zip(
        files, recorded.bytes, recorded.stamp, recorded.sha256, strict=True
    ):
        is_same = file.size == size and (
            file.stamp == stamp or (sha256 and sha256 == content_hash(file.path, file.size))
        )
        if not is_same:
            return f"the input {file.path} has changed"
    return None


def check_intact(folder: str, existing: Manifest, thoroughly: bool) -> None:
    for name, split in existing.splits.items():
        shards.check_shards(folder, name, split)
    checksums = dict(existing.files)
    for shard in (shard for split in existing.splits.values() for shard in split.shards):
        checksums |= {shard.path: shard.sha256, shard.index: shard.index_sha256}
    for name, sha256 in checksums.items():
        path = storage.join(folder, name)
        if not storage.stat(path) or (thoroughly and sha256_of(path) != sha256):
            raise DataError(f"{path} is missing or damaged.")
