"""An activation map as a translucent colour layer."""

import numpy as np
from PIL import Image

from cxr_daemon.domain.verdict import Picture

_LEVELS = np.arange(256)
# Clear below a third of the peak, then from orange to yellow, never so opaque that it hides the lung.
_COLOURS = np.stack(
    [
        np.interp(_LEVELS, (85, 170, 255), stops)
        for stops in ((235, 255, 255), (70, 130, 220), (20, 0, 40), (0, 85, 115))
    ],
    axis=-1,
).astype(np.uint8)


def heat_layer(activation: Picture, size: tuple[int, int]) -> Image.Image:
    smooth = Image.fromarray(activation).resize(size, Image.Resampling.BICUBIC)
    return Image.fromarray(_COLOURS.view(np.uint32)[np.asarray(smooth)].view(np.uint8))
