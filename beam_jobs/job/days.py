"""`--after`: what a run takes over from the day before, and what it leaves for the next."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from beam_jobs import storage
from beam_jobs.config import Job
from beam_jobs.dataset import damage, series
from beam_jobs.dataset.manifest import Day, Manifest
from beam_jobs.errors import JobError, option
from beam_jobs.inputs import Column
from beam_jobs.transforms.rows.carry import LastRows

LAST_ROWS = "last_rows.arrow"


@dataclass(frozen=True)
class SavedTable:
    """A table in an earlier dataset. Each worker reads it once."""

    path: str
    sha256: str

    def read(self) -> pa.Table:
        return series.parse(damage.read_checked(self.path, self.sha256))

    @functools.lru_cache(1)  # noqa: B019
    def last_rows(self) -> LastRows:
        return LastRows(self.read())


@dataclass(frozen=True)
class Earlier:
    """What the day before has left. It is the same size however many days came before that."""

    day: Day  # the place of the new day
    keys: SavedTable  # by `series_id`
    last_rows: SavedTable | None  # if series go on
    order: tuple[str, ...]  # the kinds of the columns of `order_by`


def may_go_on(job: Job) -> bool:
    """Whether the job's series can go on from day to day: a key names each, in one stream."""
    sequence = job.sequence
    is_marked = sequence.series_per_file or sequence.starts_when or sequence.ends_when
    is_named = sequence.series_by or not (job.input.has_steps or job.input.groups)
    has_samples = job.samples and not job.samples.pack and sequence.order_by
    return bool(has_samples and is_named and not is_marked and len(job.input.split_names) == 1)


def find_earlier(job: Job, folder: str, manifest: Manifest) -> Earlier | None:
    """What the day before has left, or None if the series start anew, and so do their ids."""
    day, sequence = manifest.day, manifest.job.get("sequence", {})
    if not (day and manifest.series):
        return None

    def saved(name: str) -> SavedTable:
        return SavedTable(storage.join(folder, name), manifest.files[name])

    last_rows = saved(day.last_rows) if day.last_rows and may_go_on(job) else None
    before = {key: len(sequence.get(key, ())) for key in ("series_by", "order_by")}
    changed = [key for key, count in before.items() if count != len(getattr(job.sequence, key))]
    changed += ["every"] * (("every" in sequence) != bool(job.sequence.every))
    if last_rows and changed:
        raise JobError(
            f"sequence.{changed[0]} has changed since {folder}, so its series cannot go on. "
            f"Restore it; or in place of {option('after')}, start anew with `transform.reuse` and "
            f"`ids: {{start: {manifest.ids.next}}}`."
        )
    if "series_by" in changed or not (last_rows or job.sequence.series_by):
        return None
    number, state = day.number + 1, manifest.end_state
    place = Day(number, day.chain or state, state, day.since if last_rows else number)
    order = manifest.samples.order if manifest.samples and last_rows else ()
    return Earlier(place, saved(manifest.series), last_rows, order)


def saved_columns(job: Job, columns: Sequence[Column]) -> tuple[str, ...]:
    """The columns of a key's last row that the rows after it can depend on."""
    filled = {name for name, feature in job.features.items() if feature.fill == "previous"}
    keys = set(job.sequence.series_by)
    return tuple(
        column.name
        for column in columns
        if column.name.startswith(("key/", "order/"))
        or column.name.startswith(("feature/", "length/"))
        and (column.name.partition("/")[2] in filled or keys.intersection(column.source_names))
    )
