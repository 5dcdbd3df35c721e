"""Datasets that were written one after another with `--after`, and the order that they need."""

import itertools
from collections.abc import Sequence

from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError


def chain_of(dataset: Dataset) -> str:
    """A name that datasets share if their keys have the same `series_id`."""
    day = dataset.manifest.day
    return (day.chain or dataset.manifest.end_state) if day else dataset.folder


def _series_of(dataset: Dataset) -> object:
    """A value that days share if their series go on from one to the next."""
    day = dataset.manifest.day
    return (chain_of(dataset), day.since) if day else dataset.folder


def linked_days(datasets: Sequence[Dataset]) -> list[list[Dataset]]:
    """The datasets in groups, within each of which series go on from one to the next."""
    return [list(days) for _, days in itertools.groupby(datasets, _series_of)]


def check_order(datasets: Sequence[Dataset]) -> None:
    """Raises unless the days whose series go on are one unbroken run of one chain."""
    days = [(n, each, day) for n, each in enumerate(datasets) if (day := each.manifest.day)]
    going_on = next((each for _, each, day in days if day.continues), None)
    if going_on is None:
        return
    own = [
        entry
        for entry in days
        if entry[2].continues or _series_of(entry[1]) == _series_of(going_on)
    ]
    if (place := own[0][0]) and own[0][2].continues:
        raise _unrelated(datasets[place - 1], going_on)
    for (_, first, earlier), (_, second, later) in itertools.pairwise(own):
        if _series_of(first) != _series_of(second):
            raise _unrelated(first, second)
        if later.number <= earlier.number:
            raise JobError(
                f"The days are out of order: {first.folder} is day {earlier.number + 1} of its "
                f"chain, and {second.folder}, which follows it, is day {later.number + 1}. List "
                "them in the order in which they were written."
            )
    for (place, first, earlier), (next_place, second, later) in itertools.pairwise(own):
        if (missing := later.number - earlier.number - 1) > 0:
            raise JobError(
                f"{missing:,} {'day is' if missing == 1 else 'days are'} missing between "
                f"{first.folder} and {second.folder}. Their series go on, so list every day "
                "between them, empty ones too."
            )
        if next_place > place + 1:
            raise _unrelated(datasets[next_place - 1], second)
        if later.after != first.manifest.end_state:
            raise _unrelated(first, second)


def _unrelated(first: Dataset, second: Dataset) -> JobError:
    return JobError(
        f"{second.folder} was not written after {first.folder}: they are days of different chains, "
        "or the earlier one has been written anew since. Open them apart, or run the later days "
        "again with `--after` and `--overwrite`."
    )
