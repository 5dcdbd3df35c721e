"""`forecast` by Polars: one lazy query on its streaming engine, into an Arrow file.

python -m benchmarks.baselines.polars_forecast INPUT OUTPUT_FOLDER ROWS
"""

import sys
from pathlib import Path

import polars as pl

from benchmarks.workloads.forecast import NUMBERS, eval_start


def run(source: Path, output: Path, rows: int) -> None:
    output.mkdir(parents=True)
    if source.suffix == ".parquet":
        scan = pl.scan_parquet(source, row_index_name="id")
    else:  # parsed once, since the query goes over the rows three times
        types = {"time": pl.Datetime("us"), **dict.fromkeys(NUMBERS, pl.Float32)}
        scan = pl.scan_csv(source, schema_overrides=types, row_index_name="id").cache()
    is_eval = pl.col("time") >= eval_start(rows)
    train = scan.filter(~is_eval)
    moments = train.group_by("key").agg(
        pl.col(NUMBERS).mean().name.suffix("_mean"),
        pl.col(NUMBERS).std(ddof=0).name.suffix("_deviation"),
    )
    counts = train.group_by("category").len().sort("len", "category", descending=True)
    vocabulary = counts.select("category").with_row_index("slot")
    (
        scan.join(moments, on="key")
        .join(vocabulary, on="category", how="left")
        .with_columns((pl.col(x) - pl.col(f"{x}_mean")) / pl.col(f"{x}_deviation") for x in NUMBERS)
        .select("key", "time", "id", *NUMBERS, category=pl.col("slot").cast(pl.UInt8))
        .sort("key", "time")
        .select("id", is_eval.alias("is_eval"), *NUMBERS, "category")
        .sink_ipc(output / "rows.arrow", compression="uncompressed", engine="streaming")
    )


if __name__ == "__main__":
    run(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
