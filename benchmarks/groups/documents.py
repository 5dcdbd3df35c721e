"""Text to tokens and packed samples beside Hugging Face's tools, and memory on long inputs."""

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

import beam_jobs
from benchmarks.bench import Bench
from benchmarks.process import Usage
from benchmarks.results import Result, at_least, at_most, marginal, number
from benchmarks.workloads.documents import (
    documents,
    episode,
    fetch_tokenizer,
    prompts,
    short_documents,
)
from benchmarks.workloads.workload import Workload


def tokens(bench: Bench) -> Iterator[Result]:
    tokenizer = fetch_tokenizer(bench.data)
    megabytes = bench.sizes.documents_mb
    small, large = documents(megabytes // 10), documents(megabytes)
    title = f"`documents`, {megabytes:,} MB"
    (few, _), (many, stored) = _tokens_and_bytes(bench, small), _tokens_and_bytes(bench, large)

    def rate(fixed: Usage, whole: Usage) -> float:
        return marginal(many - few, whole.cpu_seconds, fixed.cpu_seconds)

    ours = bench.product(small), bench.product(large)
    theirs = bench.peer("hugging_face", small), bench.peer("hugging_face", large)
    yield Result(
        f"{title}: marginal tokens per CPU-second against Hugging Face `datasets`",
        f"{number(rate(*ours) / 1e6)} against {number(rate(*theirs) / 1e6)} million; whole time "
        f"{number(ours[1].seconds)} s against {number(theirs[1].seconds)} s",
        rate(*ours) / rate(*theirs),
        at_least(3),
    )
    ours_wall, theirs_wall = (marginal(many - few, b.seconds, a.seconds) for a, b in (ours, theirs))
    yield Result(
        f"{title}: the same per second, with `datasets` in its default one process",
        f"{number(ours_wall / 1e6)} against {number(theirs_wall / 1e6)} million",
        ours_wall / theirs_wall,
    )
    alone = bench.probe(
        "tokenizer",
        path=str(large.input_file(bench.data)),
        tokenizer=str(tokenizer),
        seconds=bench.sizes.probe_seconds,
    )["cpu"]
    yield Result(
        f"{title}: per CPU-second against the tokenizer alone",
        f"{number(rate(*ours) / 1e6)} against {number(alone / 1e6)} million",
        rate(*ours) / alone,
    )
    yield Result(
        f"{title}: the whole dataset, per `uint16` token",
        f"{number(stored / 1e6)} MB for {many:,} tokens",
        stored / many,
        at_most(2.5),
        " bytes",
    )
    yield _memory(f"{title}: peak memory against a tenth of the text", *ours)


def packed_prompts(bench: Bench) -> Iterator[Result]:
    fetch_tokenizer(bench.data)
    megabytes = bench.sizes.prompts_mb
    small, large = prompts(megabytes // 10), prompts(megabytes)
    title, path = f"`prompts`, {megabytes:,} MB", bench.dataset(large)
    split = beam_jobs.describe(path).split("train")
    added = split.rows - _tokens_and_bytes(bench, small)[0]
    ours = bench.product(small), bench.product(large)
    theirs = bench.peer("trl_packing", small, "trl"), bench.peer("trl_packing", large, "trl")
    own, others = (marginal(added, b.cpu_seconds, a.cpu_seconds) for a, b in (ours, theirs))
    yield Result(
        f"{title}: marginal tokens per CPU-second against `datasets` with TRL's packing",
        f"{number(own / 1e6)} million with tokenizers {importlib.metadata.version('tokenizers')}, "
        f"against {number(others / 1e6)} million with the 0.23 that TRL needs",
        own / others,
        at_least(3),
    )
    fill = 100 * split.rows / split.positions
    yield Result(f"{title}: the fill", f"{split.samples:,} samples", fill, at_least(98), "%")

    def rate(*paths: str) -> float:
        return bench.probe("packed", paths=paths, seconds=bench.sizes.probe_seconds)["cpu"]

    stream = bench.dataset(prompts(megabytes, "stream"))
    plain = rate(stream)
    for name, paths in {
        "packed": [path],
        "mixed": [stream] * 2,
        "mixed, packed": [path] * 2,
    }.items():
        found = rate(*paths)
        yield Result(
            f"{title}: {name} batches against plain samples",
            f"{number(found)} against {number(plain)} samples per CPU-second",
            found / plain,
            at_least(0.5),
        )


def many_documents(bench: Bench) -> Iterator[Result]:
    count = bench.sizes.short_documents
    yield _memory(
        f"Packing {count:,} documents: peak memory against a tenth of them",
        bench.product(short_documents(count // 10)),
        bench.product(short_documents(count)),
    )


def long_episode(bench: Bench) -> Iterator[Result]:
    frames = bench.sizes.episode_frames
    yield _memory(
        f"One HDF5 episode of {frames:,} frames: peak memory against a tenth of them",
        bench.product(episode(frames // 10)),
        bench.product(episode(frames)),
    )


def _tokens_and_bytes(bench: Bench, workload: Workload) -> tuple[int, int]:
    with bench.large_dataset(workload) as path:
        size = sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
        return beam_jobs.describe(path).rows.written, size


def _memory(title: str, before: Usage, after: Usage) -> Result:
    return Result(
        title,
        f"{number(after.peak_bytes / 1e9)} GB against {number(before.peak_bytes / 1e9)} GB",
        after.peak_bytes / before.peak_bytes,
        at_most(1.3),
    )
