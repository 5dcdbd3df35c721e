"""The table of features, which `plan` and `inspect` share."""

from collections.abc import Mapping

from beam_jobs.cli.text import table
from beam_jobs.dataset.manifest import Feature, companions
from beam_jobs.dataset.read.readable import describe_feature


def feature_table(features: Mapping[str, Feature], cell_shape: tuple[int, ...]) -> list[str]:
    """Every tensor of a loaded record."""
    has_targets = any(feature.target_of for feature in features.values())
    rows = [("feature", "dtype", "shape", "")]
    for name, feature in {**features, **companions(bool(cell_shape), has_targets)}.items():
        shape = str([*cell_shape, *feature.shape])
        rows.append((name, feature.dtype, shape, describe_feature(feature)))
    if cell_shape:
        rows.append(("window", "int64", "[]", ""))
    return table(rows, "<<<<")
