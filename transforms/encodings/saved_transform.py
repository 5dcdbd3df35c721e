"""Loads a saved transform, without the part that only tf.Transform and a user's function need."""

import pathlib
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2


def load_transform(own_copy: str, has_user_function: bool) -> Any:
    """The model in a local folder that nobody else is reading.

    `transform_fn` has operations for each feature, which TensorFlow would rebuild one by one in
    Python. So unless it is needed, the file is without it for the time of the loading.
    """
    if has_user_function:
        return tf.saved_model.load(own_copy)
    path = pathlib.Path(own_copy, "saved_model.pb")
    whole = path.read_bytes()
    path.write_bytes(_stacked_only(whole))
    try:
        return tf.saved_model.load(own_copy)
    finally:
        path.write_bytes(whole)


def _stacked_only(content: bytes) -> bytes:
    model = saved_model_pb2.SavedModel.FromString(content)
    objects, library = model.meta_graphs[0].object_graph_def, model.meta_graphs[0].graph_def.library
    nodes = {child.local_name: objects.nodes[child.node_id] for child in objects.nodes[0].children}
    if "checking_fn" not in nodes:  # formats 1 and 2
        return content
    name = nodes["transform_fn"].bare_concrete_function.concrete_function_name
    nodes["transform_fn"].CopyFrom(nodes["checking_fn"])  # objects are known by their places
    del objects.concrete_functions[name]
    del library.function[[each.signature.name for each in library.function].index(name)]
    return model.SerializeToString()
