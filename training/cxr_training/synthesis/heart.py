"""Hearts made wider or narrower. Few public chests have cardiomegaly, and its one sign is the heart's width."""

import cv2
import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import SIDE, Array
from cxr_daemon.inference.views import lung_box
from cxr_training.synthesis.fields import COLUMNS, ROWS, ellipse


def resize_heart(pixels: Picture, lungs: Array, factor: float) -> tuple[Picture, Array]:
    """Move the heart's borders apart by about `factor`, while the chest wall stays. Return the heart's extent too."""
    left, top, width, height = np.array(lung_box(lungs), np.float32) * SIDE
    centre = np.array([left + 0.54 * width, top + 0.76 * height], np.float32)
    across, down = COLUMNS - centre[0], ROWS - centre[1]
    nearness = np.exp(-((across / (0.43 * width)) ** 4) - (down / (0.3 * height)) ** 2)
    columns = centre[0] + across / (1 + (factor - 1) * nearness)
    warped = cv2.remap(pixels, columns.astype(np.float32), ROWS, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(warped), ellipse(centre, np.array([0.24 * width * factor, 0.22 * height]))
