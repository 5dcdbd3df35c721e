"""The datasets that are read as one, and what they must have in common for that."""

import functools
import itertools
import os
from typing import TYPE_CHECKING, Any

from beam_jobs import storage
from beam_jobs.dataset import days, shards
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
    """The datasets that a path, a list or a glob names, after those of their `history`.

    Where none has rows, the first stands for all.
    """

    def __init__(
        self,
        path: Paths,
        cache: Cache | None = None,
        history: Paths | None = None,
        in_order: bool = True,
    ) -> None:
        self.folders, self.cache = find_folders(path), cache
        if not self.folders:
            raise JobError("The list of datasets is empty.")
        self.history = None
        if history is not None:
            self.history = [each for each in find_folders(history) if each not in self.folders]
        self.listed = [
            Dataset(f, describe(f), cache) for f in (*(self.history or ()), *self.folders)
        ]
        if in_order:
            days.check_order(self.listed)
        # Only the history that the series of `path` go on from has anything to lend.
        groups = days.linked_days(self.listed)
        found = [each for group in groups if group[-1].folder in self.folders for each in group]
        self.with_ids = [each for each in found if each.manifest.rows.read] or found[:1]
        # An empty dataset may have had nothing to fit its transform on.
        self.with_rows = [each for each in found if each.manifest.rows.written] or self.with_ids[:1]
        self.first = self.with_rows[0]
        self.newest = max(self.with_rows[::-1], key=lambda each: len(each.manifest.grown_from))
        _check_alike(self.with_rows, self.newest)
        _check_ids(self.with_ids)
        self.series = SeriesIds([group[-1] for group in days.linked_days(self.with_rows)])

    @functools.cached_property
    def decoders(self) -> "Decoders":
        from beam_jobs.dataset.read.decoding import Decoders  # a first batch should not wait

        return Decoders(self.newest.folder, self.newest.manifest, self.series.keys)

    def check_shards(self, split: str, skipped: int = 0) -> None:
        """Raises if a shard of the split is missing, cut, or in another's place.

        It reads nothing of the shards that lie wholly within the first `skipped` records.
        """
        for dataset in self.with_rows:
            info = dataset.manifest.split(split)
            shards.check_shards(dataset.folder, split, info, skipped)
            skipped -= info.records

    @property
    def runs(self) -> dict[str, str]:
        return {dataset.folder: dataset.manifest.run for dataset in self.listed}

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_again, (self.runs, self.folders, self.cache, self.history)


def _find_again(runs: dict[str, str], *arguments: Any) -> Datasets:
    datasets = Datasets(*arguments)
    if replaced := [folder for folder, run in datasets.runs.items() if runs.get(folder) != run]:
        raise DataError(f"A run has replaced {replaced[0]} since it was opened.")
    return datasets


def _check_alike(datasets: list[Dataset], newest: Dataset) -> None:
    """Raises unless the transforms, tokenizers and layouts of the datasets match `newest`.

    `newest` has the transform whose vocabularies have grown the most.
    """
    b, layout = newest.manifest, _layout(newest.manifest)
    for dataset in datasets:
        a, both = dataset.manifest, f"{dataset.folder} and {newest.folder}"
        if a.transform_sha256 != b.transform_sha256 and a.transform_sha256[:16] not in b.grown_from:
            raise JobError(
                f"{both} have different transforms, so their values do not mean the same. Write "
                "the later one with `--after`, or with `transform.reuse`."
            )
        if a.tokenizer_sha256 != b.tokenizer_sha256:
            raise JobError(f"{both} have different transforms: their tokenizers differ.")
        for what, own in _layout(a).items():
            if own != (others := layout[what]):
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
