"""From records to what a trainer indexes. Rows and windows are records; samples are cut."""

from collections.abc import Mapping, Sequence
from typing import Any

from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.cells import RecordSource
from beam_jobs.dataset.read.elements.sample_rows import SplitRows
from beam_jobs.dataset.read.elements.samples import sample_sources


def open_sources(
    datasets: Sequence[Dataset],
    split: str,
    features: Sequence[str] | None,
    batch_major: bool,
    cut: Mapping[str, Any],
    lanes: slice | None,
) -> list[Any]:
    """A `Source` for each dataset."""
    layouts = [each.manifest.layout.recut(cut, each.manifest.features) for each in datasets]
    if datasets[0].manifest.samples:
        return sample_sources(datasets, layouts, split, features)
    return [RecordSource(each, split, features, batch_major, lanes) for each in datasets]


def open_stored(dataset: Dataset, split: str) -> RecordSource | SplitRows:
    """For tools that want each row once: its `stored` takes the numbers of the layout's `place`."""
    return (SplitRows if dataset.manifest.samples else RecordSource)(dataset, split)
