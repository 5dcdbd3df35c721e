"""Runs tf.Transform's analysis of a preprocessing_fn over blocks."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_transform.beam as tft_beam
from apache_beam.io.filesystems import FileSystems
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

from beam_jobs import blocks, storage
from beam_jobs.blocks import Block, archives
from beam_jobs.job.run import Run
from beam_jobs.runtime import runners
from beam_jobs.runtime.shipping import Shipped
from beam_jobs.runtime.steps import Stage

_BATCH_BYTES = 2 << 20


@dataclass(frozen=True)
class Input:
    """One input of a preprocessing_fn, and the block column that it comes from."""

    column: str
    element_type: pa.DataType
    shape: tuple[int, ...] = ()


class Analysis(Stage):
    """Blocks to the archive of the fitted SavedModel."""

    def __init__(
        self, run: Run, label: str, function: Callable, inputs: Mapping[str, Input]
    ) -> None:
        super().__init__(run, label)
        self._recipe = _Recipe(label, function, dict(inputs))

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        if storage.is_known_to_tensorflow(self.run.work):
            return listed | _Analyze(self.run, self._recipe, self.run.work)
        return self.gather(functools.partial(analyze_here, recipe=self._recipe), listed)


@dataclass(frozen=True)
class _Recipe:
    name: str
    function: Callable
    inputs: dict[str, Input]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: pa.large_list(i.element_type) for name, i in self.inputs.items()})

    @property
    def adapter(self) -> TensorAdapterConfig:
        representations = {
            name: schema_pb2.TensorRepresentation(
                dense_tensor={"column_name": name, "shape": {"dim": [{"size": n} for n in i.shape]}}
            )
            for name, i in self.inputs.items()
        }
        return TensorAdapterConfig(self.schema, representations)


class _Analyze(Stage):
    def __init__(self, run: Run, recipe: _Recipe, temporary: str) -> None:
        super().__init__(run, "Analyze")
        self._recipe, self._temporary = recipe, storage.join(temporary, recipe.name)

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        batches = self.each(self.deal(listed), functools.partial(to_batches, recipe=self._recipe))
        # With a deep copy, each pass of nested analyzers reads the blocks anew and holds none.
        with tft_beam.Context(self._temporary, use_deep_copy_optimization=True):
            analyze = tft_beam.AnalyzeDataset(Shipped(self.run, self._recipe.function))
            saved_model, _ = (batches, self._recipe.adapter) | analyze
        return self.each(saved_model, pack_model)


def to_batches(run: Run, block: Block, recipe: _Recipe) -> Iterator[pa.RecordBatch]:
    table = blocks.read_block(run, block, [each.column for each in recipe.inputs.values()])
    step = max(1, block.rows * _BATCH_BYTES // max(table.nbytes, 1))
    for start in range(0, block.rows, step):
        part = table.slice(start, step)
        columns = [_as_lists(part, each) for each in recipe.inputs.values()]
        run.advance("analyze", 0)
        yield pa.record_batch(columns, schema=recipe.schema)


def _as_lists(table: pa.Table, source: Input) -> pa.Array:
    values = blocks.elements(table, source.column).cast(source.element_type)
    if values.null_count:
        is_float, is_text = pa.types.is_floating(values.type), values.type == pa.large_binary()
        values = values.fill_null(np.nan if is_float else b"" if is_text else 0)
    bounds = np.arange(table.num_rows + 1) * (len(values) // table.num_rows)
    # Copied, because a slice would be pickled with all of the array that it is cut from.
    return pa.LargeListArray.from_arrays(bounds, pa.concat_arrays([values]))


def pack_model(run: Run, folder: str) -> Iterator[str]:
    yield archives.pack(run, folder)


def analyze_here(run: Run, listed: Sequence[Block], recipe: _Recipe) -> Iterator[str]:
    """tf.Transform cannot reach this work folder, so one worker runs it on a folder of its own."""

    def analyze(folder: str) -> None:
        # A new pipeline sets the options of Beam's file systems for the whole process.
        options = FileSystems._pipeline_options
        pipeline = runners.make_pipeline()
        FileSystems.set_options(options)
        archive = pipeline | beam.Create(listed, reshuffle=False) | _Analyze(run, recipe, folder)
        archive | beam.Map(lambda path: storage.write(f"{folder}/result", path.encode()))
        pipeline.run().wait_until_finish()

    # In a thread of its own, since Beam keeps the running step's state per thread.
    with run.local_folder() as folder, ThreadPoolExecutor(1) as thread:
        thread.submit(analyze, folder).result()
        yield storage.read(f"{folder}/result").decode()
