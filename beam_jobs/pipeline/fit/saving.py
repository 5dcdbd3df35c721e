"""Writes the two SavedModels of a dataset: tf.Transform's output, and the one for serving."""

import gzip
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform.tf_metadata import dataset_metadata, metadata_io

from beam_jobs import storage, tfrecord
from beam_jobs.dataset.records import serializing
from beam_jobs.runtime.graph import GROUPS, SAVED_MODEL
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings import extension, preprocessing, serving
from beam_jobs.transforms.encodings.preprocessing import Tensors, Transform
from beam_jobs.transforms.encodings.specs import FeatureSpec, Form
from beam_jobs.transforms.encodings.tables import Tables

_LAYOUT = tft.TFTransformOutput
_FEATURE_TYPES = {"string": "BYTES", "float32": "FLOAT", "float64": "FLOAT"}  # else INT
_MOST_VOCABULARY_FILES = 64  # the graph needs none, and each is a durable write or an upload


class UserModel:
    """The user's preprocessing_fn, as tf.Transform has analyzed and saved it."""

    def __init__(self, folder: str) -> None:
        self.model = tf.saved_model.load(folder)
        added = extension.added_by(self.model.transform_fn.structured_outputs)
        self.outputs = {name: Form(t.dtype.name, tuple(t.shape[1:])) for name, t in added.items()}
        schema = metadata_io.read_metadata(os.path.join(folder, ".tft_metadata")).schema
        self.schema = [feature for feature in schema.feature if feature.name in added]


def save_transform(
    folder: str, specs: Sequence[FeatureSpec], series_keys: pa.Array | None, user: UserModel | None
) -> Any:
    """Saves what `TFTransformOutput` opens, and returns the model.

    tf.Transform's own writer would trace the graph twice and copy it once, which takes most of a
    wide job's time, and it writes no schema of the inputs.
    """

    def extra(inputs: Tensors) -> Tensors:
        return extension.apply_fitted(inputs, specs, user.model.transform_fn) if user else {}

    tables = Tables(specs, series_keys)
    transform = Transform(specs, tables, extra if user else None)
    model = tf.Module()
    model.resources = [*tables.resources, *([user.model] if user else [])]
    model.transform_fn = transform.trace_by_name()
    model.stacked_fn = model.trusting_fn = transform.trace_stacked(is_trusted=False)
    if any(spec.grammar for spec in specs):  # the writer's strings were checked as they were read
        model.trusting_fn = transform.trace_stacked(is_trusted=True)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(model, os.path.join(folder, SAVED_MODEL), {}, options)
    names = [[spec.name for spec in group] for group in transform.groups]
    storage.write(os.path.join(folder, GROUPS), json.dumps(names).encode())

    raw = [_describe(*each) for each in preprocessing.input_forms(specs).items()]
    _write_schema(os.path.join(folder, _LAYOUT.RAW_METADATA_DIR), raw)
    stored = [feature for spec in specs for feature in _describe_results(spec)]
    metadata = os.path.join(folder, _LAYOUT.TRANSFORMED_METADATA_DIR)
    _write_schema(metadata, stored + (user.schema if user else []))
    files = _save_vocabularies(os.path.join(folder, SAVED_MODEL, "assets"), specs)
    storage.write(os.path.join(metadata, _LAYOUT.ASSET_MAP), json.dumps(files).encode())
    return model


def _describe(name: str, form: Form) -> schema_pb2.Feature:
    return schema_pb2.Feature(
        name=name,
        type=_FEATURE_TYPES.get(form.dtype, "INT"),
        presence={"min_fraction": 1.0},
        shape={"dim": [{"size": size} for size in form.shape]},
    )


def _describe_results(spec: FeatureSpec) -> list[schema_pb2.Feature]:
    as_bits = {"float64": "int64"}
    features = [
        _describe(name, Form(as_bits.get(dtype, dtype), shape))
        for name, (dtype, shape) in spec.outputs.items()
    ]
    if spec.buckets:
        domain = schema_pb2.IntDomain(min=0, max=spec.buckets - 1, is_categorical=True)
        features[0].int_domain.CopyFrom(domain)
    return features


def _write_schema(folder: str, features: Sequence[schema_pb2.Feature]) -> None:
    schema = schema_pb2.Schema(feature=features)
    metadata_io.write_metadata(dataset_metadata.DatasetMetadata(schema), folder)


def _save_vocabularies(folder: str, specs: Sequence[FeatureSpec]) -> dict[str, str]:
    """So that `TFTransformOutput.vocabulary_by_name` knows each feature."""
    known = {spec.name: spec.vocabulary for spec in specs if spec.vocabulary is not None}
    files = {tokens: f"vocabulary_{n}.tfrecord.gz" for n, tokens in enumerate(known.values())}
    if len(files) > _MOST_VOCABULARY_FILES:
        return {}
    for tokens, name in files.items():
        storage.write(os.path.join(folder, name), _as_records(tokens))
    return {feature: files[tokens] for feature, tokens in known.items()}


def _as_records(tokens: Sequence[bytes]) -> bytes:
    """As a gzipped TFRecord file, which unlike tf.Transform's text format takes any token."""
    text = pa.array(tokens, pa.large_binary())
    ends = tfrecord.headers(np.diff(flat_bytes(text)[1])), tfrecord.footers(tokens)
    headers, footers = (serializing.fixed_width(each, len(text)) for each in ends)
    return gzip.compress(flat_bytes(serializing.join([headers, text, footers]))[0].data, 1, mtime=0)


def save_serving(folder: str, transform_folder: str, specs: Sequence[FeatureSpec]) -> None:
    """One graph around the saved transform, whose inputs all signatures share.

    `tf.saved_model.save` would trace each signature twice over, and takes only names that are
    Python identifiers.
    """
    v1, server = tf.compat.v1, serving.Server(specs)
    inputs = serving.signatures(specs)
    with tf.Graph().as_default() as graph:
        transform = tf.saved_model.load(os.path.join(transform_folder, SAVED_MODEL))
        _hide_constants(transform.stacked_fn)
        every = {name: form for signature in inputs.values() for name, form in signature.items()}
        given = {name: v1.placeholder(each.dtype, each.shape) for name, each in every.items()}
        signatures = {}
        for key, names in inputs.items():
            own = {name: given[name] for name in names}
            outputs = server.serve(own, transform.stacked_fn)
            signatures[key] = v1.saved_model.build_signature_def(
                _infos(own), _infos(outputs), tf.saved_model.PREDICT_METHOD_NAME
            )
        with v1.Session(graph=graph, config=v1.ConfigProto(device_count={"GPU": 0})) as session:
            if v1.global_variables():
                session.run(v1.global_variables_initializer())
            builder = v1.saved_model.Builder(folder)
            builder.add_meta_graph_and_variables(
                session,
                [tf.saved_model.SERVING],
                signatures,
                v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
                main_op=v1.tables_initializer(),
                clear_devices=True,
            )
            builder.save()


def _hide_constants(function: Any) -> None:
    """Else a division by what a user's function has learned would be folded, and round apart."""
    captured = function.captured_inputs
    hidden = [tf.raw_ops.DeepCopy(x=each) if each.dtype.is_floating else each for each in captured]
    function.set_external_captures(hidden)


def _infos(tensors: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    return {
        name: tf.compat.v1.TensorInfo(
            name=each.name, dtype=each.dtype.as_datatype_enum, tensor_shape=each.shape.as_proto()
        )
        for name, each in tensors.items()
    }
