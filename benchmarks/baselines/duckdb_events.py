"""`events` by DuckDB: one query for the sums, the days without sales and the join.

python -m benchmarks.baselines.duckdb_events INPUT.csv OUTPUT_FOLDER ROWS
"""

import sys
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.workloads.events import ITEMS_FILE

_QUERY = """
WITH daily AS (
    SELECT item, CAST(time AS DATE) AS day, sum(units) AS units FROM read_csv($events) GROUP BY ALL
), days AS (
    SELECT item, CAST(unnest(generate_series(min(day), max(day), INTERVAL 1 DAY)) AS DATE) AS day
    FROM daily GROUP BY item
)
SELECT item, day, CAST(coalesce(units, 0) AS FLOAT) AS units, CAST(price AS FLOAT) AS price
FROM days LEFT JOIN daily USING (item, day) LEFT JOIN read_csv($items) USING (item)
ORDER BY item, day
"""


def run(source: Path, output: Path) -> None:
    output.mkdir(parents=True)
    connection = duckdb.connect(config={"temp_directory": str(output / "spill")})
    paths = {"events": str(source), "items": str(source.with_name(ITEMS_FILE))}
    batches = connection.sql(_QUERY, params=paths).to_arrow_reader()
    with pa.ipc.new_file(str(output / "days.arrow"), batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


if __name__ == "__main__":
    run(Path(sys.argv[1]), Path(sys.argv[2]))
