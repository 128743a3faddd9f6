"""Write a network in the bundle's form. Kernels are stored as float16, and computed with as float32."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import numpy_helper

from cxr_daemon.inference.engine import open_runtime
from cxr_daemon.inference.keras_runtime import read_network, weight_names
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.scoring import softmax
from cxr_training.errors import TrainingError

_AGREEMENT = 0.01


def write_network(model: keras.Model, stem: Path, probe: Array) -> None:
    """Write the three files, and check on the batch `probe` that both engines read them alike."""
    stem.with_suffix(".json").write_text(json.dumps(_graph(model), separators=(",", ":")) + "\n")
    weights: dict[str, Any] = dict(zip(weight_names(model), map(_stored, model.get_weights()), strict=True))
    np.savez(stem.with_suffix(".npz"), **weights)
    plain = read_network(stem)
    onnx.save(_halved(_to_onnx(plain)), stem.with_suffix(".onnx"))
    by_onnx = open_runtime("onnx", "cpu", 1).load(stem)(probe)[0]
    gap = np.abs(softmax(by_onnx) - softmax(plain.predict_on_batch(probe)[0])).max()
    if not gap <= _AGREEMENT:
        raise TrainingError(f"the ONNX export of {stem} differs from Keras by {gap:.3f} in probability")


def copy_weights(source: keras.Model, target: keras.Model) -> None:
    """Into each layer of `target` that has a namesake in `source`."""
    sources = {layer.name: layer for layer in source.layers if layer.weights}
    for layer in target.layers:
        if layer.name in sources:
            layer.set_weights(sources[layer.name].get_weights())


def _graph(model: keras.Model) -> dict[str, Any]:
    makers = {id(layer.output): layer.name for layer in model.layers}
    layers = [
        {
            "type": type(layer).__name__.removeprefix("Fused").removeprefix("Quick"),
            "inputs": [makers[id(tensor)] for tensor in keras.tree.flatten(layer.input)],
            "settings": _settings(layer),
        }
        for layer in model.layers[1:]
    ]
    return {"size": model.input_shape[1], "layers": layers, "outputs": [makers[id(each)] for each in model.outputs]}


def _settings(layer: keras.Layer) -> dict[str, Any]:
    """Initialisers and precision are dictionaries, and matter only in training."""
    settings = layer.get_config().items()
    return {k: v for k, v in settings if v is not None and not isinstance(v, dict) and k not in ("trainable", "dtype")}


def _stored(weight: Array) -> Array:
    fits = weight.dtype == np.float32 and weight.ndim > 1 and np.abs(weight).max() < np.finfo(np.float16).max
    return weight.astype(np.float16) if fits else weight


def _to_onnx(model: keras.Model) -> onnx.ModelProto:
    signature = [tf.TensorSpec(model.input_shape, tf.float32, "pixels")]
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        forward = tf.function(lambda pixels: model(pixels, training=False), autograph=False)
        return tf2onnx.convert.from_function(forward, signature, opset=17)[0]


def _halved(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store kernels as float16 behind a Cast, which ONNX Runtime folds away as it loads."""
    for tensor in model.graph.initializer:
        weight = numpy_helper.to_array(tensor)
        if weight.size >= 4096 and (stored := _stored(weight)) is not weight:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}/half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return model
