"""Random smooth fields, and the way back to grey levels."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import SIDE, Array

ROWS, COLUMNS = np.indices((SIDE, SIDE), np.float32)
"""Each pixel's own coordinates."""


def field(rng: Generator, cells: int) -> Array:
    """Noise of about unit deviation, with `cells` independent values across."""
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def ellipse(centre: Array, radii: Array, degrees: float = 0, softness: float = 0) -> Array:
    canvas = np.zeros((SIDE, SIDE), np.float32)
    cv2.ellipse(canvas, (centre.tolist(), (2 * radii).tolist(), degrees), [1], -1)
    return cv2.blur(canvas, (2 * int(softness) + 1,) * 2)


def grey(values: Array) -> Picture:
    return np.clip(values + 0.5, 0, 255).astype(np.uint8)


def stretched(values: Array) -> Picture:
    return grey((values - values.min()) * (255 / max(np.ptp(values), 1e-6)))
