"""`python write_datasets.py FOLDER` writes what the clients read to FOLDER/out."""

import shutil
import sys
from pathlib import Path

import numpy as np

import beam_jobs

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SERIES_LENGTHS = [9, 1, 14, 5, 22, 3, 8, 12]
LAYOUTS = {
    "rows": {},
    "samples": {"samples": {"context": 3, "horizon": 2}},
    "windows": {"windows": {"batch_size": 4, "time_depth": 5, "whole_series": True}},
}


def main(folder):
    sys.path.append(str(EXAMPLES.parent))  # last, so that an installed beam_jobs comes first
    from examples.inputs import write_inputs

    write_inputs(folder / "data")
    for name in ("ids", "weather", "forecast"):
        beam_jobs.run(shutil.copy(EXAMPLES / f"{name}.yaml", folder))

    random = np.random.default_rng(0)
    keys = np.repeat(np.arange(len(SERIES_LENGTHS)), SERIES_LENGTHS)
    lines = [f"{key},{random.normal()},{'x' * random.integers(1, 200)}" for key in keys]
    (folder / "data/series.csv").write_text("\n".join(["key,level,note", *lines]))
    for name, layout in LAYOUTS.items():
        job = {
            "input": folder / "data/series.csv",
            "features": {"level": {}, "key": {"dtype": "int64"}, "note": {"dtype": "string"}},
            "sequence": {"series_by": ["key"]},
            "output": {"path": folder / "out" / name, "shard_mb": 0.004},
        }
        beam_jobs.run(job | layout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
