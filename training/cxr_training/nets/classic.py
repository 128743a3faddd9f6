"""The papers' backbones. Each ends before its last pooling layer, which the head supplies."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from cxr_training.nets.layers import Tensor, normalise, standardise

_NINE_LAYERS = ((32, 1), (64, 1), (128, 2), (256, 2), (512, 3))
_VGG16 = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def nine_layer(pixels: Tensor) -> Tensor:
    return _stack(layers.Rescaling(1 / 255)(pixels), _NINE_LAYERS)


def vgg16(pixels: Tensor) -> Tensor:
    return _stack(standardise(pixels), _VGG16)


def grown_vgg19(pixels: Tensor) -> Tensor:
    """VGG16 with the two inner layers that VGG19 adds. They pass their input on, so the features are VGG16's."""
    return _stack(standardise(pixels), _VGG16, grown=(2, 3))


def grow(x: Tensor, name: str) -> Tensor:
    """A 3 x 3 convolution that starts as the identity."""
    channels = x.shape[-1]
    layer = layers.Conv2D(channels, 3, padding="same", activation="relu", name=f"grown-{name}")
    x = layer(x)
    layer.kernel.assign(np.pad(np.eye(channels, dtype=np.float32)[None, None], [(1, 1), (1, 1), (0, 0), (0, 0)]))
    return x


def _stack(x: Tensor, blocks: Sequence[tuple[int, int]], grown: Sequence[int] = ()) -> Tensor:
    index = 0
    for block, (filters, count) in enumerate(blocks):
        if block:
            x, index = layers.MaxPooling2D(2)(x), index + 1
        for _ in range(count):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu", name=f"features-{index}")(x)
            index += 2
        if block in grown:
            x = grow(x, str(block))
    return x


def keras_application(pixels: Tensor, name: str, weights: str) -> Tensor:
    """The real VGG19 or MobileNet, from Keras's download or from a file in that form."""
    colour = layers.Concatenate()([pixels] * 3)
    settings = {"include_top": False, "weights": "imagenet" if weights == "keras" else weights}
    if name == "mobilenet":
        return keras.applications.MobileNet(input_tensor=standardise(colour, 0.5, 0.5), **settings).output
    centred = layers.Rescaling(1, [-103.939, -116.779, -123.68])(colour)
    return keras.applications.VGG19(input_tensor=centred, **settings).get_layer("block5_conv4").output


Unit = tuple[int, int | tuple[int, int]]
"""Filters and kernel."""

# Each series of residual blocks: timm's name, how many, the residual's scale, the branches
_RESIDUALS: dict[str, tuple[int, float, list[list[Unit]]]] = {
    "repeat": (10, 0.17, [[(32, 1)], [(32, 1), (32, 3)], [(32, 1), (48, 3), (64, 3)]]),
    "repeat_1": (20, 0.1, [[(192, 1)], [(128, 1), (160, (1, 7)), (192, (7, 1))]]),
    "repeat_2": (9, 0.2, [[(192, 1)], [(192, 1), (224, (1, 3)), (256, (3, 1))]]),
}


def inception_resnet_v2(pixels: Tensor) -> Tensor:
    x = _unit(standardise(pixels, 0.5, 0.5), "conv2d_1a", (32, 3), "valid", 2)
    x = _unit(_unit(x, "conv2d_2a", (32, 3), "valid"), "conv2d_2b", (64, 3))
    x = _unit(_unit(layers.MaxPooling2D(3, 2)(x), "conv2d_3b", (80, 1)), "conv2d_4a", (192, 3), "valid")
    x = layers.MaxPooling2D(3, 2)(x)
    pooled = _unit(layers.AveragePooling2D(3, 1, "same")(x), "mixed_5b-branch3-1", (64, 1))
    mixed = _branches(x, "mixed_5b", [[(96, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)]])
    x = _series(layers.Concatenate()([*mixed, pooled]), "repeat")
    x = _series(_reduce(x, "mixed_6a", [[(384, 3)], [(256, 1), (256, 3), (384, 3)]]), "repeat_1")
    x = _reduce(x, "mixed_7a", [[(256, 1), (384, 3)], [(256, 1), (288, 3)], [(256, 1), (288, 3), (320, 3)]])
    x = _residual(_series(x, "repeat_2"), "block8", 1.0, _RESIDUALS["repeat_2"][2])
    return _unit(x, "conv2d_7b", (1536, 1))


def _series(x: Tensor, name: str) -> Tensor:
    count, scale, branches = _RESIDUALS[name]
    for index in range(count):
        x = layers.ReLU()(_residual(x, f"{name}-{index}", scale, branches))
    return x


def _residual(x: Tensor, name: str, scale: float, branches: list[list[Unit]]) -> Tensor:
    mixed = layers.Concatenate()(_branches(x, name, branches))
    return layers.Add()([x, layers.Rescaling(scale)(layers.Conv2D(x.shape[-1], 1, name=f"{name}-conv2d")(mixed))])


def _reduce(x: Tensor, name: str, branches: list[list[Unit]]) -> Tensor:
    return layers.Concatenate()([*_branches(x, name, branches, halve=True), layers.MaxPooling2D(3, 2)(x)])


def _branches(x: Tensor, name: str, branches: list[list[Unit]], halve: bool = False) -> list[Tensor]:
    outputs = []
    for number, units in enumerate(branches):
        y = x
        for index, unit in enumerate(units):
            unit_name = f"{name}-branch{number}" + (f"-{index}" if len(units) > 1 else "")
            if halve and index == len(units) - 1:
                y = _unit(y, unit_name, unit, "valid", 2)
            else:
                y = _unit(y, unit_name, unit)
        outputs.append(y)
    return outputs


def _unit(x: Tensor, name: str, unit: Unit, padding: str = "same", stride: int = 1) -> Tensor:
    x = layers.Conv2D(*unit, stride, padding, use_bias=False, name=f"{name}-conv")(x)
    return layers.ReLU()(normalise(x, f"{name}-bn", epsilon=1e-3))
