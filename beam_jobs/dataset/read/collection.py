"""From a path, a list or a glob to the datasets that are read as one."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

from beam_jobs import storage
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.records.cache import Cache
from beam_jobs.errors import JobError

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_WILDCARD = re.compile(r"[*?[]")


def find_datasets(path: Paths, cache: Cache | None = None) -> list[Dataset]:
    """Those that hold rows, in order; or the first, if none does."""
    given = [path] if isinstance(path, str | os.PathLike) else list(path)
    folders = [folder for each in given for folder in _folders(storage.absolute(each))]
    if not folders:
        raise JobError("The list of datasets is empty.")
    datasets = [Dataset(folder, manifests.describe(folder), cache) for folder in folders]
    # An empty dataset may have had nothing to fit its transform on.
    datasets = [each for each in datasets if each.manifest.rows.read] or datasets[:1]
    _check_alike([each for each in datasets if each.manifest.rows.written])
    _check_ids(datasets)
    return datasets


def _folders(pattern: str) -> list[str]:
    if not _WILDCARD.search(pattern) or storage.stat(storage.join(pattern, manifests.FILE_NAME)):
        return [pattern]
    folders = [path for path in _matches(pattern) if _is_folder(path)]
    if not folders:
        raise JobError(f"{pattern} holds no dataset, and as a glob it matches no folder.")
    return folders


def _matches(pattern: str) -> list[str]:
    """As a shell has it, on any store, but `day-2` comes before `day-10`."""
    if not _WILDCARD.search(pattern) or _is_folder(pattern):
        return [pattern]
    above, _, last = pattern.rpartition("/")
    return [
        storage.join(folder, name)
        for folder in _matches(above)
        for name in sorted(storage.list_names(folder or "/"), key=_natural)
        if fnmatch.fnmatchcase(name, last) and name.startswith(".") == last.startswith(".")
    ]


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) if storage.is_local(path) else bool(storage.list_names(path))


def _natural(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


def _check_alike(datasets: list[Dataset]) -> None:
    for first, other in itertools.pairwise(datasets):
        a, b, both = first.manifest, other.manifest, f"{first.folder} and {other.folder}"
        if a.transform_sha256 != b.transform_sha256:
            raise JobError(
                f"{both} have different transforms, so their values do not mean the same. Write "
                "the later one with `--after`, or with `transform.reuse`."
            )
        if _tokenizer(a) != _tokenizer(b):
            raise JobError(f"{both} have different transforms: their tokenizers differ.")
        for what, own in _layout(a).items():
            if own != (others := _layout(b)[what]):
                raise JobError(f"{both} have different layouts: {what} {own} and {others}.")


def _tokenizer(manifest: manifests.Manifest) -> str | None:
    return manifest.files.get(f"{manifest.run}/tokenizer.json")


def _layout(manifest: manifests.Manifest) -> dict[str, object]:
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
