"""The datasets that are read as one, and what they must have in common for that."""

import functools
import itertools
import os
from typing import TYPE_CHECKING, Any

from beam_jobs import storage
from beam_jobs.dataset import shards
from beam_jobs.dataset.manifest import Manifest, describe
from beam_jobs.dataset.read.chain import SeriesIds
from beam_jobs.dataset.records.cache import Cache
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import DataError, JobError
from beam_jobs.storage import Paths

if TYPE_CHECKING:
    from beam_jobs.dataset.read.decoding import Decoders


def find_folders(path: Paths) -> list[str]:
    given = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not given:
        raise JobError("The list of datasets is empty.")
    return [folder for each in given for folder in _matching_folders(storage.absolute(each))]


def _matching_folders(path: str) -> list[str]:
    root, pattern = storage.split_glob(path)
    if not pattern:
        return [path]
    folders = [
        match
        for match, files in storage.glob(root, pattern).items()
        if all(info.path != match for info in files)
        and os.path.basename(match).startswith(".") == pattern[-1].startswith(".")
    ]
    if not folders:
        raise JobError(f"{path} holds no dataset, and as a glob it matches no folder.")
    return sorted(folders, key=storage.natural_key)


class Datasets:
    """Those that a path, a list or a glob names. Where none has rows, the first stands for all."""

    def __init__(self, path: Paths, cache: Cache | None = None) -> None:
        found = [Dataset(folder, describe(folder), cache) for folder in find_folders(path)]
        self.with_ids = [each for each in found if each.manifest.rows.read] or found[:1]
        # An empty dataset may have had nothing to fit its transform on.
        self.with_rows = [each for each in found if each.manifest.rows.written] or self.with_ids[:1]
        _check_alike(self.with_rows)
        _check_ids(self.with_ids)
        self.first, self.cache = self.with_rows[0], cache
        self.series = SeriesIds(self.with_rows)

    @functools.cached_property
    def decoders(self) -> "Decoders":
        from beam_jobs.dataset.read.decoding import Decoders  # a first batch should not wait

        return Decoders(self.first.folder, self.first.manifest, self.series.keys)

    def check_shards(self, split: str, skipped: int = 0) -> None:
        """It reads nothing of those that lie wholly within the first `skipped` records."""
        for dataset in self.with_rows:
            info = dataset.manifest.split(split)
            shards.check_shards(dataset.folder, split, info, skipped)
            skipped -= info.records

    @property
    def runs(self) -> dict[str, str]:
        return {dataset.folder: dataset.manifest.run for dataset in self.with_rows}

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_again, (self.runs, self.cache)


def _find_again(runs: dict[str, str], cache: Cache | None) -> Datasets:
    datasets = Datasets(list(runs), cache)
    if datasets.runs != runs:
        raise DataError(f"A run has replaced {' or '.join(runs):.300} since it was opened.")
    return datasets


def _check_alike(datasets: list[Dataset]) -> None:
    for first, other in itertools.pairwise(datasets):
        a, b, both = first.manifest, other.manifest, f"{first.folder} and {other.folder}"
        if a.transform_sha256 != b.transform_sha256:
            raise JobError(
                f"{both} have different transforms, so their values do not mean the same. Write "
                "the later one with `--after`, or with `transform.reuse`."
            )
        if a.tokenizer_sha256 != b.tokenizer_sha256:
            raise JobError(f"{both} have different transforms: their tokenizers differ.")
        for what, own in _layout(a).items():
            if own != (others := _layout(b)[what]):
                raise JobError(f"{both} have different layouts: {what} {own} and {others}.")


def _layout(manifest: Manifest) -> dict[str, object]:
    features, samples = manifest.cell_features, manifest.samples
    return {
        "of": manifest.layout.name,
        "windows": manifest.windows and vars(manifest.windows),
        "across_series": samples and samples.across_series,
        "calendar features that `every` continues": samples and sorted(samples.calendar),
        "columns": {name: (f.dtype, f.shape, f.target_of, f.shift) for name, f in features.items()},
        "number of `series_by` columns": manifest.series
        and len(manifest.job.get("sequence", {}).get("series_by", ())),
    }


def _check_ids(datasets: list[Dataset]) -> None:
    ascending = sorted(datasets, key=lambda dataset: dataset.manifest.ids.start)
    for first, second in itertools.pairwise(ascending):
        if (shared := second.manifest.ids.start) < first.manifest.ids.next:
            raise JobError(
                f"The ids of {first.folder} and {second.folder} overlap: both have the id "
                f"{shared}. Write the later one with `--after`, or give it an `ids.start`."
            )
