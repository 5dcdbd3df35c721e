"""`table` by PySpark: one aggregation for the statistics, then mapInArrow and a group per shard.

python -m benchmarks.baselines.spark INPUT.csv OUTPUT_FOLDER ROWS
"""

import os
import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession, functions

from benchmarks.baselines.windows_by_group import Fitted, encode, rank, write_shard
from benchmarks.workloads.layouts import TABLE_NUMBERS


def run(source: str, output: str, rows: int) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": 65_536,
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    numbers = ", ".join(f"{name} float" for name in TABLE_NUMBERS)
    schema = f"step long, {numbers}, category string, board string"
    table = spark.read.csv(source, schema, header=True).cache()

    columns = [functions.col(name).cast("double") for name in TABLE_NUMBERS]
    moments = [functions.sum(each) for each in (*columns, *(c * c for c in columns))]
    parts = table.groupBy("category").agg(functions.count("*"), *moments).collect()
    means, squares = np.sum([part[2:] for part in parts], axis=0).reshape(2, -1) / rows
    vocabulary = rank({part[0]: part[1] for part in parts})
    fitted = Fitted(rows, list(means), list(np.sqrt(squares - means**2)), vocabulary)

    def encode_all(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from encode(batch, fitted).to_batches()

    def write(group: pa.Table) -> pa.Table:
        return write_shard(group, fitted, output)

    encoded = table.mapInArrow(encode_all, "shard int, step long, cells binary")
    encoded.groupBy("shard").applyInArrow(write, "records long").collect()
    spark.stop()


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2], int(sys.argv[3]))
