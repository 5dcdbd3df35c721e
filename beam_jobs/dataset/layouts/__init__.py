"""How a stream becomes records: one class for each of rows, windows, samples and packs."""

from beam_jobs.dataset.layouts.base import RecordLayout
from beam_jobs.dataset.layouts.packs import PackLayout
from beam_jobs.dataset.layouts.rows import RowLayout
from beam_jobs.dataset.layouts.samples import SampleLayout
from beam_jobs.dataset.layouts.windows import WindowLayout
from beam_jobs.dataset.manifest import Manifest

__all__ = ["PackLayout", "RecordLayout", "RowLayout", "SampleLayout", "WindowLayout", "of_manifest"]


def of_manifest(manifest: Manifest) -> RecordLayout:
    if manifest.samples and manifest.samples.pack:
        return PackLayout(manifest.samples)
    if manifest.samples:
        return SampleLayout(
            manifest.samples, manifest.format_version < 3 and manifest.rows.inserted > 0
        )
    if manifest.windows:
        given = manifest.job.get("windows", {})
        return WindowLayout(
            manifest.windows,
            given.get("inter_cursor_space"),
            given.get("count"),
            has_series_ids=manifest.series is not None,
        )
    has_targets = any(feature.target_of for feature in manifest.features.values())
    return RowLayout(
        has_valid=has_targets or "inserted" in manifest.row_counts,
        has_series_ids=manifest.series is not None,
    )
