"""`table` by Ray Data: one pass for the statistics, then map_batches and a group per shard.

python -m benchmarks.baselines.ray_data INPUT.csv OUTPUT_FOLDER ROWS
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.baselines.windows_by_group import Fitted, encode, rank, write_shard
from benchmarks.workloads.layouts import TABLE_NUMBERS


def run(source: str, output: str, rows: int) -> None:
    import ray  # only now, since it reads its settings on import

    ray.init(_node_ip_address="127.0.0.1", include_dashboard=False, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(TABLE_NUMBERS, pa.float32()))
    table = ray.data.read_csv(source, convert_options=types).materialize()
    arrow = {"batch_format": "pyarrow", "batch_size": None}

    counts: Counter[str] = Counter()
    sums = np.zeros((2, len(TABLE_NUMBERS)))
    for part in table.map_batches(_summarize, **arrow).take_all():
        counts.update(dict(zip(part["words"], part["counts"], strict=True)))
        sums += [part["sums"], part["squares"]]
    means = sums[0] / rows
    fitted = Fitted(rows, list(means), list(np.sqrt(sums[1] / rows - means**2)), rank(counts))

    encoded = table.map_batches(encode, fn_args=[fitted], **arrow)
    groups = encoded.groupby("shard", num_partitions=fitted.shards)
    groups.map_groups(write_shard, fn_args=[fitted, output], batch_format="pyarrow").materialize()


def _summarize(batch: pa.Table) -> pa.Table:
    numbers = [batch[name].to_numpy().astype(np.float64) for name in TABLE_NUMBERS]
    found = pc.value_counts(batch["category"])
    summary = {
        "sums": [values.sum() for values in numbers],
        "squares": [values @ values for values in numbers],
        "words": found.field("values").to_pylist(),
        "counts": found.field("counts").to_pylist(),
    }
    return pa.Table.from_pylist([summary])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks cloud metadata servers where it is, even with reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        run(sys.argv[1], sys.argv[2], int(sys.argv[3]))
