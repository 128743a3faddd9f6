"""MobileNetV2 and EfficientNet-B0: one design, with other kernels, activations and gates."""

import keras
from keras import layers

from cxr_training.nets.layers import Tensor, normalise, standardise

# Each stage: expansion, channels, blocks, stride, kernel
_STAGES = {
    "mobilenet_v2": [
        (1, 16, 1, 1, 3),
        (6, 24, 2, 2, 3),
        (6, 32, 3, 2, 3),
        (6, 64, 4, 2, 3),
        (6, 96, 3, 1, 3),
        (6, 160, 3, 2, 3),
        (6, 320, 1, 1, 3),
    ],
    "efficientnet_b0": [
        (1, 16, 1, 1, 3),
        (6, 24, 2, 2, 3),
        (6, 40, 2, 2, 5),
        (6, 80, 3, 2, 3),
        (6, 112, 3, 1, 5),
        (6, 192, 4, 2, 5),
        (6, 320, 1, 1, 3),
    ],
}
_LAST_STRIDE = "blocks-5-0"


def mobile_backbone(pixels: Tensor, name: str) -> keras.Model:
    """Outputs the features at a sixteenth and at a thirty-second of the input's size."""
    gated = name == "efficientnet_b0"
    x = layers.Conv2D(32, 3, 2, "same", use_bias=False, name="conv_stem")(standardise(pixels))
    x = _activate(x, "bn1", gated)
    stages = []
    for stage, (expansion, channels, blocks, stride, kernel) in enumerate(_STAGES[name]):
        for block in range(blocks):
            y = _block(x, f"blocks-{stage}-{block}", expansion, channels, 1 if block else stride, kernel, gated)
            x = layers.Add()([x, y]) if block else y
        stages.append(x)
    x = layers.Conv2D(1280, 1, use_bias=False, name="conv_head")(x)
    return keras.Model(pixels, [stages[4], _activate(x, "bn2", gated)])


def freeze(backbone: keras.Model, stages: int) -> None:
    """The early stages hold the largest tensors and the most general filters."""
    prefixes = ("conv_stem", "bn1", *(f"blocks-{stage}-" for stage in range(stages))) if stages else ()
    for layer in backbone.layers:
        layer.trainable = not layer.name.startswith(prefixes)


def _block(x: Tensor, name: str, expansion: int, channels: int, stride: int, kernel: int, gated: bool) -> Tensor:
    width = x.shape[-1]
    norms = (f"{name}-bn{number}" for number in (1, 2, 3))
    if expansion > 1:
        x = layers.Conv2D(width * expansion, 1, use_bias=False, name=f"{name}-conv_pw")(x)
        x = _activate(x, next(norms), gated)
    x = _activate(_depthwise(x, name, kernel, stride), next(norms), gated)
    if gated:
        x = _gate(x, name, width // 4)
    x = layers.Conv2D(channels, 1, use_bias=False, name=f"{name}-conv_pw{'l' if expansion > 1 else ''}")(x)
    return normalise(x, next(norms))


def _depthwise(x: Tensor, name: str, kernel: int, stride: int) -> Tensor:
    """Strided "same" padding leans to the bottom right. Padding the last stride evenly centres each output cell."""
    padding = "same"
    if name == _LAST_STRIDE:
        x, padding = layers.ZeroPadding2D(kernel // 2)(x), "valid"
    return layers.DepthwiseConv2D(kernel, stride, padding, use_bias=False, name=f"{name}-conv_dw")(x)


def _gate(x: Tensor, name: str, width: int) -> Tensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
    gate = layers.Conv2D(width, 1, activation="silu", name=f"{name}-se-conv_reduce")(gate)
    gate = layers.Conv2D(x.shape[-1], 1, activation="sigmoid", name=f"{name}-se-conv_expand")(gate)
    return layers.Multiply()([x, gate])


def _activate(x: Tensor, norm: str, smooth: bool) -> Tensor:
    return (layers.Activation("silu") if smooth else layers.ReLU(6.0))(normalise(x, norm))
