"""Writes the dataset of weather.yaml from a PCollection of your own, and runs a model over it.

An element is a dict, which is one row, or a pyarrow.RecordBatch of many, which is much cheaper for
Beam to carry. `beam.io.ReadFromBigQuery` gives dicts, so it can stand where `read_rows` does.

Run ./run_local.sh first, for examples/data.
"""

import argparse
import csv
import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import yaml

import beam_jobs

HERE = Path(__file__).parent


def read_rows(path: str) -> Iterator[dict[str, Any]]:
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            date = datetime.datetime.strptime(row.pop("date"), "%Y/%m/%d")
            weather = row.pop("weather")
            yield {"date": date, "weather": weather} | {k: float(v) for k, v in row.items()}


def weather_job(output: Path) -> dict[str, Any]:
    """A PCollection has no order, so the job needs `sequence.order_by`, and the ids follow that."""
    return yaml.safe_load((HERE / "weather.yaml").read_text()) | {"output": str(output)}


def predict(window: dict[str, np.ndarray]) -> Iterator[tuple[int, float]]:
    """The error of a model that repeats each day's high, by the day's id."""
    errors = abs(window["temp_max"] - window["next_temp_max"])[window["valid"]]
    return zip(window["example_id"][window["valid"]].tolist(), errors.tolist(), strict=True)


def days(window: dict[str, np.ndarray]) -> Iterator[tuple[int, float]]:
    """Each day's wind, by its id."""
    is_row = window["example_id"] >= 0
    return zip(window["example_id"][is_row].tolist(), window["wind"][is_row].tolist(), strict=True)


def join(example_id: int, found: dict[str, list[float]]) -> Iterator[str]:
    for error in found["error"]:
        yield f"{example_id},{found['wind'][0]:.3f},{error:.3f}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="A PCollection through beam_jobs.WriteDataset.")
    parser.add_argument("--input", type=Path, default=HERE / "data/seattle-weather.csv")
    parser.add_argument("--output", type=Path, default=HERE / "out/own_pipeline")
    arguments = parser.parse_args(argv)
    if not arguments.input.exists():
        parser.error(f"there is no {arguments.input}; run ./run_local.sh first")

    # FnApiRunner is the DirectRunner's batch engine. Beam's default would first download Prism.
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        rows = pipeline | beam.Create([str(arguments.input)]) | beam.FlatMap(read_rows)
        summary = rows | beam_jobs.WriteDataset(weather_job(arguments.output), overwrite=True)
        summary | beam.Map(lambda s: print(f"Wrote {s['rows']['written']:,} rows to {s['output']}"))

        windows = summary | beam_jobs.ReadDataset(split="eval")
        keyed = {"error": windows | beam.FlatMap(predict), "wind": windows | beam.FlatMap(days)}
        lines = keyed | beam.CoGroupByKey() | beam.FlatMapTuple(join)
        lines | beam.io.WriteToText(
            f"{arguments.output}-errors.csv", shard_name_template="", header="example_id,wind,error"
        )


if __name__ == "__main__":
    main()
