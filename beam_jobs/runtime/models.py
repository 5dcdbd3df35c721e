"""Feeds tf.Transform's analysis, and makes a dataset's two models from its result."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform.tf_metadata import metadata_io
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

from beam_jobs import blocks, storage
from beam_jobs.blocks import Block, learning
from beam_jobs.blocks.learning import ASSETS, Analysis
from beam_jobs.dataset.encoder import SAVED_MODEL, SERVING, TRANSFORM
from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.errors import JobError
from beam_jobs.job import features, fitted
from beam_jobs.job.fitted import Fitted, Fitting
from beam_jobs.job.work import WorkFolder
from beam_jobs.transforms.encodings import columns, preprocessing, serving, stacks
from beam_jobs.transforms.encodings.fitting import Learned
from beam_jobs.transforms.encodings.specs import MISSING_TEXT, FeatureSpec, Form, Specs, flag_name

STAGE = "export"
ANALYSIS = "analysis"  # its folder among tf.Transform's temporary files

_BATCH_BYTES = 2 << 20
_ARROW_TYPES = {"string": pa.large_binary(), "float32": pa.float32(), "int64": pa.int64()}
_FEATURE_TYPES = {"string": "BYTES", "float32": "FLOAT", "int64": "INT"}

_saving = threading.Lock()  # a runner may make two attempts at once; TensorFlow saves one at a time


def preprocessing_fn(
    fitting: Fitting, analyze: Callable[[], str], inputs: stacks.Tensors
) -> stacks.Tensors:
    user = functools.partial(_call_user, fitting) if fitting.user_function else None
    read = functools.partial(_read_analysis, fitting)
    return preprocessing.preprocess(inputs, fitting.specs, analyze, read, user)


_latest: dict[str, Learned] = {}


def _read_analysis(fitting: Fitting, folder: str) -> Learned:
    """Reads the analysis only once, though tf.Transform traces twice and serving needs it too."""
    if (learned := _latest.get(folder)) is None:
        _latest.clear()
        learned = _latest[folder] = fitted.read_learned(folder, fitting.specs)
    return learned


def _call_user(fitting: Fitting, inputs: stacks.Tensors) -> stacks.Tensors:
    assert fitting.user_function
    taken = {*fitting.job.reserved_names, *(n for spec in fitting.specs for n in spec.outputs)}
    try:
        return preprocessing.call_user(inputs, fitting.specs, fitting.user_function.load(), taken)
    except JobError:
        raise
    except Exception as error:
        raise fitting.user_function.blame(error) from error


def unpack_analysis(work: WorkFolder, analysis: Analysis, folder: str) -> Iterator[bytes]:
    """The result of our analyzer: the folder that has the analysis, or nothing without rows."""
    fitted.unpack(work, analysis.archive, folder)
    yield folder.encode() if analysis.has_rows else b""


def _raw_forms(fitting: Fitting) -> dict[str, Form]:
    return stacks.raw_forms(fitting.specs, fitting.user_function is not None)


def _arrow_schema(forms: Mapping[str, Form]) -> pa.Schema:
    return pa.schema({name: pa.large_list(_ARROW_TYPES[f.dtype]) for name, f in forms.items()})


def _shape(form: Form) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in form.shape]}


def adapter_config(fitting: Fitting) -> TensorAdapterConfig:
    """How batches become tensors. Without a user's function there are none; only types count."""
    forms = _raw_forms(fitting)
    types = {name: tf.TensorSpec([None, *form.shape], form.dtype) for name, form in forms.items()}
    fed = forms if fitting.user_function else {}
    representations = {
        name: schema_pb2.TensorRepresentation(
            dense_tensor={"column_name": name, "shape": _shape(form)}
        )
        for name, form in fed.items()
    }
    return TensorAdapterConfig(_arrow_schema(fed), representations, types)


def read_slices(work: WorkFolder, block: Block, fitting: Fitting) -> Iterator[pa.Table]:
    """A block's rows, a batch at a time. Repeated text stays as codes until its batch's turn."""
    table = learning.read_rows(work, block, fitting.job)
    step = max(1, block.rows * _BATCH_BYTES // max(block.size, 1))
    # Copied, because a slice would be pickled with all of the table that it is cut from.
    return map(blocks.copied, columns.slices(table, step, fitting.specs))


def to_batch(work: WorkFolder, table: pa.Table, fitting: Fitting) -> Iterator[pa.RecordBatch]:
    """Rows as the analyzers of the user's function take them."""
    forms, lists = _raw_forms(fitting), []
    flat = dict(pair for spec in fitting.specs for pair in _raw_values(table, spec))
    for name, form in forms.items():
        size = int(np.prod(form.shape))
        # Series keys, lengths and the float32 of a float64 do not reach the user's function.
        blank = pa.repeat(b"" if form.dtype == "string" else 0, table.num_rows * size)
        values = flat.get(name, blank).cast(_ARROW_TYPES[form.dtype], safe=False)
        lists.append(pa.LargeListArray.from_arrays(np.arange(table.num_rows + 1) * size, values))
    work.advance(learning.STAGE, 0)
    yield pa.record_batch(lists, schema=_arrow_schema(forms))


def _raw_values(table: pa.Table, spec: FeatureSpec) -> Iterator[tuple[str, pa.Array]]:
    if spec.raw_dtype == "string":
        yield spec.name, columns.text(table, spec).cast(pa.large_binary()).fill_null(MISSING_TEXT)
        return
    values = columns.numbers(table, spec).ravel()
    if spec.raw_dtype == "float64":
        yield stacks.bits_name(spec.name), pa.array(values.view(np.int64))
    else:
        yield spec.name, pa.array(values)
    if spec.takes_flag and (missing := columns.find_nulls(table, spec)) is not None:
        yield flag_name(spec.name), pa.array(missing.ravel())


def finish_models(
    work: WorkFolder, analysis: Analysis, fitting: Fitting, temporary: str, _written: object
) -> Iterator[Fitted]:
    """Completes what `WriteTransformFn` has left in `temporary`, and adds the serving model."""
    job = fitting.job
    with _saving, fitted.unpacked(work, analysis.archive) as folder, tf.device("CPU"):
        if not analysis.has_rows:  # models could only mislead, and a hash be built upon
            warning = "There were no rows to fit the transform on, so the dataset has none."
            described = features.foresee_features(job, fitting.specs)
            yield Fitted(fitted.pack(work, folder), "", described, (warning,))
            return
        work.expect(STAGE, 1)
        storage.delete_folder(os.path.join(folder, ASSETS))
        identity = _digest(folder)
        transform, serves = os.path.join(folder, TRANSFORM), os.path.join(folder, SERVING)
        storage.copy_folder(storage.join(temporary, TRANSFORM), transform)
        saved = os.path.join(transform, SAVED_MODEL)
        _blank_out(saved, temporary)
        specs, added, read = (
            _read_analysis(fitting, storage.join(temporary, ANALYSIS)).specs,
            dict[str, Feature](),
            set[str](),
        )
        if fitting.user_function:
            added, read = _user_features(saved, specs)
            identity += _digest(saved)  # what the function has learned is in the graph alone
        described = features.describe_features(job, specs, added)
        _complete_schemas(transform, specs, _raw_forms(fitting), read)
        serving.save_serving(serves, saved, specs, bool(added))
        _blank_out(serves, folder)
        archive = fitted.pack(work, folder)
    _latest.clear()
    work.advance(STAGE, 1)
    yield Fitted(archive, hashlib.sha256(identity).hexdigest(), described, analysis.warnings)


def _digest(folder: str) -> bytes:
    paths = sorted(info.path for info in storage.walk(folder))
    return b"".join(hashlib.sha256(storage.read(path)).digest() for path in paths)


def _blank_out(saved_model: str, folder: str) -> None:
    """Takes a folder's path out of a model, where TensorFlow has left it in names and defaults.

    A loader feeds the true paths. The blanks are as long as the path, which keeps the file valid.
    """
    path, named = os.path.join(saved_model, "saved_model.pb"), folder.encode() + b"/"
    storage.write(path, storage.read(path).replace(named, b"_" * len(named)))


def _user_features(saved_model: str, specs: Specs) -> tuple[dict[str, Feature], set[str]]:
    """What the user's function adds to the records, and all inputs that it needs for that."""
    model = tf.saved_model.load(saved_model)
    function = model.transform_fn
    own = {name for spec in specs for name in spec.outputs}
    owners = {n: s.name for s in specs for n in (*s.inputs, stacks.bits_name(s.name))}
    added, needed = {}, set()
    for name, tensor in function.structured_outputs.items():
        if name not in own:
            form = tensor.dtype.name, tuple(tensor.shape[1:])
            sources = {owners[each] for each in preprocessing.inputs_read(function, name)}
            added[name] = Feature(*form, Stored(*form), computed_from=tuple(sorted(sources)))
            needed |= preprocessing.inputs_read(function, name, counts_shapes=True)
    return added, needed


def _complete_schemas(folder: str, specs: Specs, forms: Mapping[str, Form], read: set[str]) -> None:
    """Adds what tf.Transform leaves to its caller: the inputs' schema, and ranges of indices."""
    usual = stacks.raw_forms(specs, has_user_function=False).keys() | read
    raw = [
        {
            "name": n,
            "type": _FEATURE_TYPES[f.dtype],
            "presence": {"min_fraction": 1},
            "shape": _shape(f),
        }
        for n, f in forms.items()
        if n in usual
    ]
    output = tft.TFTransformOutput(folder)
    metadata = tft.DatasetMetadata(schema_pb2.Schema(feature=raw))
    metadata_io.write_metadata(metadata, os.path.join(folder, output.RAW_METADATA_DIR))
    if buckets := {spec.name: spec.buckets for spec in specs if spec.buckets}:
        metadata = output.transformed_metadata
        for feature in metadata.schema.feature:
            if count := buckets.get(feature.name):
                feature.int_domain.CopyFrom(
                    schema_pb2.IntDomain(min=0, max=count - 1, is_categorical=True)
                )
        metadata_io.write_metadata(metadata, os.path.join(folder, output.TRANSFORMED_METADATA_DIR))
