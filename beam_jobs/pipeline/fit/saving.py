"""Writes the two SavedModels of a dataset: tf.Transform's own, and the one for serving."""

import functools
import json
import keyword
import os
import re
from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf
import tensorflow_transform as tft
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_transform import impl_helper

from beam_jobs import storage
from beam_jobs.runtime.graph import SAVED_MODEL, SavedTransform
from transforms.features import extension, preprocessing, serving
from transforms.features.preprocessing import Tensors
from transforms.features.specs import FeatureSpec


def save_transform(
    folder: str, specs: Sequence[FeatureSpec], user: SavedTransform | None
) -> SavedTransform:
    def extra(inputs: Tensors) -> Tensors:
        if user is None:
            return {}
        tft.make_and_track_object(lambda: user.model, "user_function")
        return extension.apply_fitted(inputs, specs, user)

    function = functools.partial(preprocessing.preprocessing_fn, specs=specs, extra=extra)
    impl_helper.analyze_in_place(
        function, False, None, preprocessing.input_signature(specs), folder
    )
    _save_vocabulary_files(folder, specs)
    return SavedTransform(os.path.join(folder, SAVED_MODEL))


def _save_vocabulary_files(folder: str, specs: Sequence[FeatureSpec]) -> None:
    """So that `TFTransformOutput.vocabulary_by_name` knows each feature."""
    assets = os.path.join(folder, SAVED_MODEL, "assets")
    files = {}
    for number, spec in enumerate(specs):
        if spec.vocabulary is not None:
            files[spec.name] = f"feature_{number}.tfrecord.gz"
            os.makedirs(assets, exist_ok=True)
            with tf.io.TFRecordWriter(os.path.join(assets, files[spec.name]), "GZIP") as writer:
                for token in spec.vocabulary:
                    writer.write(token)
    output = tft.TFTransformOutput
    path = os.path.join(folder, output.TRANSFORMED_METADATA_DIR, output.ASSET_MAP)
    storage.write(path, json.dumps(files).encode())


def save_serving(folder: str, specs: Sequence[FeatureSpec], transform: SavedTransform) -> None:
    inputs = serving.signatures(specs)
    stand_ins = _stand_ins(name for signature in inputs.values() for name in signature)

    @functools.cache
    def trace(names: tuple[str, ...], shapes: tuple[tf.TensorSpec, ...]) -> object:
        def serve(*values: tf.Tensor) -> Tensors:
            return serving.serve(dict(zip(names, values, strict=True)), specs, transform)

        named = (
            tf.TensorSpec.from_spec(s, stand_ins[n]) for n, s in zip(names, shapes, strict=True)
        )
        return tf.function(serve, autograph=False).get_concrete_function(*named)

    module = tf.Module()
    module.transform = transform.model
    signatures = {key: trace(tuple(each), tuple(each.values())) for key, each in inputs.items()}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, folder, signatures, options)
    if renamed := {stand_in: name for name, stand_in in stand_ins.items() if stand_in != name}:
        _rename_inputs(folder, renamed)


def _stand_ins(names: Iterable[str]) -> dict[str, str]:
    """TensorFlow saves only input names that are ASCII identifiers and differ beyond case."""
    result, taken = {}, set()
    for number, name in enumerate(dict.fromkeys(names)):
        is_fine = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and not keyword.iskeyword(name)
        result[name] = (
            name if is_fine and name.lower() not in taken else f"beam_jobs_input_{number}"
        )
        taken.add(result[name].lower())
    return result


def _rename_inputs(folder: str, names: Mapping[str, str]) -> None:
    """Puts the features' own names where callers look: TensorFlow Serving, and Python."""
    path = os.path.join(folder, "saved_model.pb")
    model = saved_model_pb2.SavedModel.FromString(storage.read(path))
    (graph,) = model.meta_graphs
    for signature in graph.signature_def.values():
        for stand_in in names.keys() & signature.inputs.keys():
            signature.inputs[names[stand_in]].CopyFrom(signature.inputs[stand_in])
            del signature.inputs[stand_in]
    for node in graph.object_graph_def.nodes:
        if node.HasField("bare_concrete_function"):
            keywords = node.bare_concrete_function.argument_keywords
            keywords[:] = [names.get(name, name) for name in keywords]
    storage.write(path, model.SerializeToString())
    storage.delete([os.path.join(folder, "fingerprint.pb")])  # it is of the file as it was
