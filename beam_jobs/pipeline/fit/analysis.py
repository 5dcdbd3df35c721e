"""Runs tf.Transform's analysis of the user's preprocessing_fn over blocks."""

import functools
import glob
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

from beam_jobs import blocks, storage
from beam_jobs.blocks import Block, archives, features
from beam_jobs.errors import JobError
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFile
from beam_jobs.pipeline.fit import learning
from beam_jobs.runtime import nested
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.encodings import extension
from beam_jobs.transforms.encodings.preprocessing import Tensors
from beam_jobs.transforms.encodings.specs import FeatureSpec

_BATCH_BYTES = 2 << 20


class AnalyzeUserFunction(Stage):
    """Blocks to the archive of the fitted SavedModel."""

    def expand(self, listed: Flow) -> Flow:
        work = self.run.work.path
        # TensorFlow reads a path as a pattern. The function is traced with its inputs' shapes,
        # which for rows from a PCollection are known only to the steps.
        if storage.is_known_to_tensorflow(work) and glob.escape(work) == work and self.run.source:
            return listed | _Analyze(self.run, work)
        return self.gather(analyze_here, listed)


class _Analyze(Stage):
    def __init__(self, run: Run, folder: str) -> None:
        super().__init__(run, None, "AnalyzeDataset")
        self._temporary = storage.join(folder, "preprocessing_fn")

    def expand(self, listed: Flow) -> Flow:
        return self.gather(pack_model, self._analyze(self.each(self.deal(listed), to_batches)))

    def _analyze(self, batches: Any) -> Any:
        function = functools.partial(_call_user, self.run)
        # With a deep copy, each pass of nested analyzers reads the blocks anew and holds none.
        with tft_beam.Context(self._temporary, use_deep_copy_optimization=True):
            saved_model, _ = (batches, _adapter(self.run)) | tft_beam.AnalyzeDataset(function)
        return saved_model


def analyze_here(run: Run, listed: Sequence[Block]) -> Iterator[WorkFile]:
    """One worker runs the analysis, as a pipeline of its own on a folder of its own.

    tf.Transform has no other way to analyze than a pipeline, nor to reach files than TensorFlow's.
    """
    with run.work.local_folder() as folder:
        yield from nested.run(run.work, listed, _Analyze(run, folder))


def to_batches(run: Run, block: Block) -> Iterator[pa.RecordBatch]:
    table, schema = learning.read_rows(run, block, run.specs), _schema(run)
    step = max(1, block.rows * _BATCH_BYTES // max(table.nbytes, 1))
    for start in range(0, table.num_rows, step):
        part = table.slice(start, step)
        run.work.advance("analyze", 0)
        yield pa.record_batch([_as_lists(part, spec) for spec in run.specs], schema=schema)


def pack_model(run: Run, folders: Sequence[str]) -> Iterator[WorkFile]:
    yield archives.pack(run.work, folders[0])


def _element_type(spec: FeatureSpec) -> pa.DataType:
    dtype = extension.carried_dtype(spec)
    return pa.large_binary() if dtype == "string" else pa.from_numpy_dtype(dtype)


def _schema(run: Run) -> pa.Schema:
    return pa.schema({spec.name: pa.large_list(_element_type(spec)) for spec in run.specs})


def _adapter(run: Run) -> TensorAdapterConfig:
    representations = {
        s.name: schema_pb2.TensorRepresentation(
            dense_tensor={
                "column_name": s.name,
                "shape": {"dim": [{"size": n} for n in s.raw_shape]},
            }
        )
        for s in run.specs
    }
    return TensorAdapterConfig(_schema(run), representations)


def _as_lists(table: pa.Table, spec: FeatureSpec) -> pa.Array:
    if spec.raw_dtype == "string":
        values = features.text_values(table, spec).fill_null(b"")
    else:
        numbers = blocks.numbers(table, feature_column(spec.name))[0]
        values = pa.array(numbers.ravel()).cast(_element_type(spec))
    bounds = np.arange(table.num_rows + 1) * spec.raw_size
    # Copied, because a slice would be pickled with all of the array that it is cut from.
    return pa.LargeListArray.from_arrays(bounds, pa.concat_arrays([values]))


def _call_user(run: Run, inputs: Tensors) -> Tensors:
    assert run.user_function
    try:
        return extension.call_user(inputs, run.specs, run.user_function.load())
    except JobError:
        raise
    except Exception as error:
        raise run.user_function.blame(error) from error
