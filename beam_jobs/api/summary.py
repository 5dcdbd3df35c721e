"""The summary of a run: what `run` returns, and what `--json` prints."""

import dataclasses
import time
from typing import Any

from beam_jobs.dataset.manifest import Manifest, Split
from beam_jobs.job.run import Run


def summarize(
    run: Run, manifest: Manifest, status: str = "written", resumed: bool = False
) -> dict[str, Any]:
    return {
        "status": status,
        "resumed": resumed,
        "output": run.job.output.path,
        "run": manifest.run,
        "seconds": round(time.time() - run.started, 2),
        "rows": manifest.row_counts,
        "ids": dataclasses.asdict(manifest.ids),
        "splits": {name: _summarize_split(split) for name, split in manifest.splits.items()},
        "features": {
            name: {"dtype": feature.dtype, "shape": [*manifest.cell_shape, *feature.shape]}
            for name, feature in manifest.features.items()
        },
        "detected": manifest.detected,
        "warnings": list(manifest.warnings),
    }


def _summarize_split(split: Split) -> dict[str, Any]:
    written = max(split.rows - split.dropped, 1)
    return {
        "rows": split.rows,
        "records": split.records,
        **({} if split.samples is None else {"samples": split.samples}),
        "dropped": split.dropped,
        "shards": len(split.shards),
        "bytes": sum(shard.bytes for shard in split.shards),
        "missing": {
            n: {"rows": count, "rate": count / written} for n, count in split.missing.items()
        },
        "out_of_vocabulary": {
            n: {"rows": count, "rate": count / written}
            for n, count in split.out_of_vocabulary.items()
        },
    }
