"""The class activation map, from the members' maps of logits."""

from collections.abc import Iterable

import cv2
import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import Array, Box
from cxr_daemon.inference.scoring import log_odds

SIDE = 64


def activation_map(members: Iterable[tuple[Array, Box]]) -> Picture:
    """Where the evidence of abnormality lies, with its peak at 255. Each box is a member's part of the picture."""
    heat = np.sum([_placed(_evidence(maps), box) for maps, box in members], axis=0)
    return (heat * (255 / max(heat.max(), 1e-6))).round().astype(np.uint8)


def _evidence(maps: Array) -> Array:
    """Log-odds above the median cell's, so that a chest that is abnormal all over still shows its worst parts."""
    odds = log_odds(maps)
    return np.maximum(odds - np.median(odds), 0).astype(np.float32)


def _placed(cells: Array, box: Box) -> Array:
    across, down = box.width * SIDE / cells.shape[1], box.height * SIDE / cells.shape[0]
    matrix = np.array([[across, 0, box.left * SIDE + (across - 1) / 2], [0, down, box.top * SIDE + (down - 1) / 2]])
    return np.maximum(cv2.warpAffine(cells, matrix, (SIDE, SIDE), flags=cv2.INTER_CUBIC), 0)
