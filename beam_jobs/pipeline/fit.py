"""The stage that fits the transform to the train split, with tf.Transform."""

import functools
import glob
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform.beam as tft_beam

from beam_jobs import storage
from beam_jobs.blocks import Block, Streams, learning, reusing
from beam_jobs.blocks.learning import Analysis, Summary, Tree
from beam_jobs.dataset.encoder import TRANSFORM
from beam_jobs.job import fitted
from beam_jobs.job.fitted import Fitted, Fitting
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime import models, nested
from beam_jobs.runtime.tasks import Deal, Do, Given
from beam_jobs.transforms.encodings import preprocessing


class Fit(beam.PTransform):
    """Fits the transform to the train split, or takes over that of an earlier dataset.

    It takes the `Streams`, and gives the `Fitted`. `declared` is what the job file says, and
    `fitting` the same with the shapes of the rows.
    """

    def __init__(self, work: Given[WorkFolder], declared: Fitting, fitting: Given[Fitting]) -> None:
        super().__init__()
        self._work, self._declared, self._fitting = work, declared, fitting

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        work, declared, fitting = self._work, self._declared, self._fitting
        if declared.reused_sha256 and not declared.grows:
            return (
                streams
                | beam.Map(lambda _: Summary())
                | Do(reusing.reuse_transform, work, fitting, [])
            )
        trees = streams | Do(learning.plan_tasks, work, fitting) | Deal()
        trees |= Do(learning.summarize, work, fitting)
        summary = trees | beam.CombineGlobally(MergeSummaries())
        counts: Given[list[Block]] = []
        if declared.counted:
            ranges = summary | Do(learning.plan_ranges, work) | "DealRanges" >> Deal()
            counts = beam.pvalue.AsList(ranges | Do(learning.add_up_range, work, fitting))
        if declared.grows:
            return summary | Do(reusing.reuse_transform, work, fitting, counts)
        analysis = summary | Do(learning.learn, work, fitting, counts)
        is_settled = isinstance(work, WorkFolder) and isinstance(fitting, Fitting)
        if is_settled and _fits_in(work, fitting):
            folder = storage.join(work.path, f"fit-{uuid.uuid4().hex}")
            analyzer = _Analyzer(work, analysis, storage.join(folder, models.ANALYSIS))
            analyze = functools.partial(preprocessing.run_analyzer, analyzer)
            return (streams, analysis) | Analyze(work, fitting, folder, analyze)
        return analysis | Do(analyze_here, work, fitting, beam.pvalue.AsSingleton(streams))


class MergeSummaries(beam.CombineFn):
    """Merges the moments and counts of blocks, with the same result in whatever order they come."""

    def create_accumulator(self) -> Tree:
        return {}

    def add_input(self, tree: Tree, other: Tree) -> Tree:
        for (first, size), summary in other.items():
            learning.add_summary(tree, first, size, summary)
        return tree

    def merge_accumulators(self, trees: Iterable[Tree]) -> Tree:
        merged: Tree = {}
        for tree in trees:
            self.add_input(merged, tree)
        return merged

    def extract_output(self, tree: Tree) -> Summary:
        return learning.total(tree)


class Analyze(beam.PTransform):
    """Has tf.Transform analyze, trace and save the preprocessing function, in a new `folder`.

    It takes the `Streams` and our features' `Analysis`, and gives the `Fitted`. The function gets
    that analysis from `analyze`.
    """

    def __init__(
        self, work: WorkFolder, fitting: Fitting, folder: str, analyze: Callable[[], str]
    ) -> None:
        super().__init__()
        self._work, self._fitting, self._temporary, self._analyze = work, fitting, folder, analyze

    def expand(self, inputs: Any) -> beam.PCollection:
        (streams, analysis), work, fitting = inputs, self._work, self._fitting
        batches = streams | Do(_blocks_to_analyze, work, fitting)
        if fitting.user_function:
            slices = batches | Deal() | Do(models.read_slices, work, fitting)
            batches = slices | Do(models.to_batch, work, fitting)
        with tft_beam.Context(
            self._temporary,
            # With a deep copy, each pass of nested analyzers reads the blocks anew and holds none.
            use_deep_copy_optimization=True,
            save_options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        ):
            analyze = tft_beam.AnalyzeDataset(
                functools.partial(models.preprocessing_fn, fitting, self._analyze)
            )
            transform_fn = (batches, models.adapter_config(fitting)) | analyze
        written = transform_fn | tft_beam.WriteTransformFn(storage.join(self._temporary, TRANSFORM))
        is_written = beam.pvalue.AsList(written)
        return analysis | Do(models.finish_models, work, fitting, self._temporary, is_written)


class _Analyzer(beam.PTransform):
    """Stands as the analyzer of all our features, and unpacks their `Analysis`.

    It ignores the tensors that it takes, since the features are counted in Arrow. It gives the
    folder that has the analysis.
    """

    def __init__(self, work: WorkFolder, analysis: beam.PCollection, folder: str) -> None:
        super().__init__()
        self._work, self._analysis, self._folder = work, analysis, folder

    def expand(self, _tensors: beam.PCollection) -> Any:
        return (self._analysis | Do(models.unpack_analysis, self._work, self._folder),)


def _blocks_to_analyze(
    work: WorkFolder, streams: Streams, fitting: Fitting
) -> Iterator[tuple[int, Block]]:
    """The train blocks if there is a user's function. Only its analyzers need rows as tensors."""
    return enumerate(learning.train_blocks(work, streams, fitting) if fitting.user_function else ())


def _fits_in(work: WorkFolder, fitting: Fitting) -> bool:
    """Whether `Analyze` can be a part of the job's own pipeline, at a fair price.

    TensorFlow must reach the folder: it knows few stores, and reads a path as a pattern. And an
    analyzer has tf.Transform trace every input once more, which takes a wide job seconds.
    """
    is_wide = len(fitting.specs) > preprocessing.MOST_KEPT_APART and not fitting.user_function
    is_reached = storage.is_known_to_tensorflow(work.path) and not glob.has_magic(work.path)
    return is_reached and not is_wide


def analyze_here(
    work: WorkFolder, analysis: Analysis, fitting: Fitting, streams: Streams
) -> Iterator[Fitted]:
    """Runs `Analyze` on one worker, as a pipeline of its own on a folder of its own.

    The inputs' shapes are known by now, and so is our analysis, which then needs no analyzer.
    """

    def find_analysis() -> str:
        return unpacked if os.path.isdir(unpacked) else ""

    @beam.ptransform_fn
    def analyze(analyses: beam.PCollection) -> beam.PCollection:
        listed = analyses | beam.Map(lambda _: streams)
        result = (listed, analyses) | Analyze(work, fitting, folder, find_analysis)
        if analysis.has_rows:  # only now, so that building the stage did not trace our encodings
            fitted.unpack(work, analysis.archive, unpacked)
        return result

    with work.local_folder() as folder:
        unpacked = storage.join(folder, models.ANALYSIS)
        yield from nested.run(work, [analysis], analyze())
