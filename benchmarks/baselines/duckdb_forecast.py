"""`forecast` by DuckDB: statistics from train, and then one sorted query into an Arrow file.

python -m benchmarks.baselines.duckdb_forecast INPUT OUTPUT_FOLDER ROWS
"""

import sys
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.workloads.forecast import NUMBERS, eval_start

_MOMENTS = ", ".join(f"avg({x}) AS {x}_mean, stddev_pop({x}) AS {x}_deviation" for x in NUMBERS)
_SCALED = ", ".join(f"CAST(({x} - {x}_mean) / {x}_deviation AS FLOAT) AS {x}" for x in NUMBERS)
_QUERY = f"""
WITH moments AS (
    SELECT key, {_MOMENTS} FROM source WHERE time < $start GROUP BY key
), vocabulary AS (
    SELECT category, row_number() OVER (ORDER BY count(*) DESC, category DESC) - 1 AS slot
    FROM source WHERE time < $start GROUP BY category
)
SELECT id, time >= $start AS is_eval, {_SCALED},
    CAST(coalesce(slot, (SELECT count(*) FROM vocabulary)) AS UTINYINT) AS category
FROM source JOIN moments USING (key) LEFT JOIN vocabulary USING (category)
ORDER BY key, time
"""


def run(source: Path, output: Path, rows: int) -> None:
    output.mkdir(parents=True)
    connection = duckdb.connect(config={"temp_directory": str(output / "spill")})
    if source.suffix == ".parquet":
        scan = connection.read_parquet(str(source), file_row_number=True)
        scan.project("*, file_row_number AS id").create_view("source")
    else:  # parsed once, since the query goes over the rows three times
        connection.read_csv(str(source), dtype=dict.fromkeys(NUMBERS, "FLOAT")).create("parsed")
        connection.execute("CREATE VIEW source AS SELECT *, rowid AS id FROM parsed")
    batches = connection.execute(_QUERY, {"start": eval_start(rows)}).to_arrow_reader()
    with pa.ipc.new_file(str(output / "rows.arrow"), batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


if __name__ == "__main__":
    run(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
