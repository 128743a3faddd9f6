"""Networks on Keras 3, with any of its backends."""

import contextlib
import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np

from cxr_daemon.errors import ModelError
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.runtime import Device, Forward

_LAYERS = """
    Activation Add Average AveragePooling2D BatchNormalization Concatenate Conv2D Conv2DTranspose Dense
    DepthwiseConv2D Dropout Flatten GlobalAveragePooling2D GlobalMaxPooling2D MaxPooling2D Multiply
    ReLU Rescaling UpSampling2D ZeroPadding2D
"""
_ALLOWED_LAYERS = frozenset(_LAYERS.split())


class KerasRuntime:
    def __init__(self, device: Device, threads: int) -> None:
        limit_threads(threads)
        on_gpu = device != "cpu" and has_gpu()
        if device == "cuda" and not on_gpu:
            raise ModelError(f'device is "cuda", but Keras ({keras.backend.backend()}) found no usable GPU')
        self.device = "cuda" if on_gpu else "cpu"
        self._place = "gpu:0" if on_gpu else "cpu:0"
        self._lock = threading.Lock()

    def load(self, stem: Path) -> Forward:
        with keras.device(self._place):
            model = read_network(stem)

        def forward(batch: Array) -> Sequence[Array]:
            with self._lock, keras.device(self._place):
                return model.predict_on_batch(batch)

        return forward


def has_gpu() -> bool:
    return any(name.startswith(("gpu", "cuda")) for name in keras.distribution.list_devices())


def limit_threads(threads: int) -> None:
    if threads and keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # the pools are fixed once TensorFlow has run anything
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)


def read_network(stem: Path) -> keras.Model:
    """Rebuild a network from its list of layers. Keras's own loader is not used: it imports what a file names."""
    try:
        model = _assemble(json.loads(stem.with_suffix(".json").read_bytes()))
        with np.load(stem.with_suffix(".npz"), allow_pickle=False) as weights:
            model.set_weights([weights[name].astype(np.float32) for name in weight_names(model)])
    except (OSError, ValueError, KeyError, TypeError, BadZipFile) as error:
        raise ModelError(f"Keras cannot load the network {stem}: {error}") from error
    return model


def weight_names(model: keras.Model) -> list[str]:
    return [f"{layer.name}/{weight.name}" for layer in model.layers for weight in layer.weights]


def _assemble(graph: dict[str, Any]) -> keras.Model:
    tensors = {"pixels": keras.Input((graph["size"], graph["size"], 1), name="pixels")}
    for layer in graph["layers"]:
        inputs = [tensors[name] for name in layer["inputs"]]
        tensors[layer["settings"]["name"]] = _layer(layer)(inputs if len(inputs) > 1 else inputs[0])
    return keras.Model(tensors["pixels"], [tensors[name] for name in graph["outputs"]])


def _layer(layer: dict[str, Any]) -> keras.Layer:
    if layer["type"] not in _ALLOWED_LAYERS:
        raise ValueError(f"a bundle may not hold a layer of type {layer['type']}")
    if "{" in json.dumps(list(layer["settings"].values())):
        raise ValueError("a layer's settings must be plain values")
    return getattr(keras.layers, layer["type"])(**layer["settings"])
