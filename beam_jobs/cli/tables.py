"""The table of features, which `plan` and `inspect` share."""

from collections.abc import Mapping

from beam_jobs.cli.text import table
from beam_jobs.dataset.manifest import Feature
from beam_jobs.dataset.read.decoding import describe_feature


def feature_table(element: Mapping[str, Feature]) -> list[str]:
    """Every tensor of a loaded row, window or sample."""
    rows = [(n, f.dtype, str(list(f.shape)), describe_feature(f)) for n, f in element.items()]
    return table([("feature", "dtype", "shape", ""), *rows], "<<<<")
