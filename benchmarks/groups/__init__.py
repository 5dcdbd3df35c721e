"""The comparisons and their targets. Each group yields a result as soon as it is known."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.groups import (
    cliffs,
    days,
    documents,
    encoder,
    events,
    forecasting,
    growth,
    opening,
    reading,
    samples,
    shapes,
    speed,
)
from benchmarks.results import Result

GROUPS: dict[str, Callable[[Bench], Iterator[Result]]] = {
    "small": speed.small_job,
    "table": speed.large_job,
    "peers": speed.long_job,
    "forecast": partial(forecasting.against_peers, format="csv"),
    "forecast_parquet": partial(forecasting.against_peers, format="parquet"),
    "forecast_size": forecasting.size_on_disk,
    "events": events.against_duckdb,
    "series": samples.against_memory,
    "open": opening.against_others,
    "days": days.a_year,
    "documents": documents.tokens,
    "prompts": documents.packed_prompts,
    "packing": documents.many_documents,
    "episode": documents.long_episode,
    "wide": cliffs.wide_tables,
    "vocabularies": cliffs.vocabularies,
    "sort": growth.sorting,
    "scale": growth.scaling,
    "load": reading.throughput,
    "first_batch": reading.first_batch,
    "encoder": encoder.against_loop,
    "shapes": shapes.rates,
}
