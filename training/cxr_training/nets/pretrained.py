"""ImageNet weights from timm's files on Hugging Face, without PyTorch."""

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from cxr_daemon.inference.pixels import Array
from cxr_training.errors import TrainingError

_REPOSITORIES = {
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
    "vgg16": "timm/vgg16.tv_in1k",
    "inception_resnet_v2": "timm/inception_resnet_v2.tf_in1k",
}
_TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def load_timm(backbone: keras.Model, name: str) -> None:
    """Fill every layer of the backbone, except those named as grown."""
    with safe_open(download(name), "np") as tensors:
        for layer in backbone.layers:
            if layer.name.startswith("grown"):
                continue
            for weight in layer.weights:
                tensor = tensors.get_tensor(f"{layer.name.replace('-', '.')}.{_TORCH_NAMES[weight.name]}")
                weight.assign(_kernel(tensor, layer) if tensor.ndim == 4 else tensor)


def download(name: str) -> str:
    repository = _REPOSITORIES[name]
    try:
        return hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        raise TrainingError(f"cannot fetch {repository} from huggingface.co: {error}") from error


def _kernel(tensor: Array, layer: keras.Layer) -> Array:
    if isinstance(layer, keras.layers.DepthwiseConv2D):
        return tensor.transpose(2, 3, 0, 1)
    kernel = tensor.transpose(2, 3, 1, 0)
    takes_grey = layer.kernel.shape[2] == 1
    return np.sum(kernel, axis=2, keepdims=True) if takes_grey else kernel
