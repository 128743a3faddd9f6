"""MobileNetV2."""

import keras
from keras import layers

from cxr_training.nets.layers import QuickDepthwiseConv2D, Tensor, normalise, standardise

# Each stage's expansion, channels, blocks and stride.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
_LAST_STRIDE = "blocks-5-0"


def mobile_backbone(pixels: Tensor, activation: str = "relu") -> keras.Model:
    """Build the stages, and output their features at a sixteenth and at a thirty-second of the input's size.

    The original's activation is relu6. TensorFlow trains plain relu much faster, from the same weights.
    """
    x = layers.Conv2D(32, 3, 2, "same", use_bias=False, name="conv_stem")(standardise(pixels))
    x = activate(x, "bn1", activation)
    stages = []
    for stage, (expansion, channels, blocks, stride) in enumerate(_STAGES):
        x = _block(x, f"blocks-{stage}-0", expansion, channels, stride, activation)
        for block in range(1, blocks):
            x = layers.Add()([x, _block(x, f"blocks-{stage}-{block}", expansion, channels, 1, activation)])
        stages.append(x)
    return keras.Model(pixels, [stages[4], x])


def original_mobilenet(pixels: Tensor) -> Tensor:
    """Build the network as published, up to its 1,280 last features."""
    features = mobile_backbone(pixels, "relu6").outputs[1]
    return activate(layers.Conv2D(1280, 1, use_bias=False, name="conv_head")(features), "bn2", "relu6")


def freeze(backbone: keras.Model, stages: int) -> None:
    """Keep the first stages as they are. They hold the largest tensors and the most general filters."""
    if not stages:
        return
    prefixes = ("conv_stem", "bn1", *(f"blocks-{stage}-" for stage in range(stages)))
    for layer in backbone.layers:
        layer.trainable = not layer.name.startswith(prefixes)


def activate(x: Tensor, norm: str, activation: str = "relu") -> Tensor:
    return layers.Activation(activation)(normalise(x, norm))


def _block(x: Tensor, name: str, expansion: int, channels: int, stride: int, activation: str) -> Tensor:
    if expansion == 1:
        x = activate(_depthwise(x, name, stride), f"{name}-bn1", activation)
        return normalise(layers.Conv2D(channels, 1, use_bias=False, name=f"{name}-conv_pw")(x), f"{name}-bn2")
    x = layers.Conv2D(x.shape[-1] * expansion, 1, use_bias=False, name=f"{name}-conv_pw")(x)
    x = activate(x, f"{name}-bn1", activation)
    x = activate(_depthwise(x, name, stride), f"{name}-bn2", activation)
    return normalise(layers.Conv2D(channels, 1, use_bias=False, name=f"{name}-conv_pwl")(x), f"{name}-bn3")


def _depthwise(x: Tensor, name: str, stride: int) -> Tensor:
    """Strided "same" padding leans to the bottom right. Padding the last stride evenly centres each output cell."""
    padding = "same"
    if name == _LAST_STRIDE:
        x, padding = layers.ZeroPadding2D(1)(x), "valid"
    return QuickDepthwiseConv2D(3, stride, padding, use_bias=False, name=f"{name}-conv_dw")(x)
