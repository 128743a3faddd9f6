"""Real lesions, pasted into healthy chests from other sources, so that a source's look cannot give a label away."""

import cv2
import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import WHOLE, Array, Box
from cxr_daemon.inference.views import cut
from cxr_training.synthesis.fields import grey


def align(square: Array, lung_box: Box, onto: Box) -> Array:
    """Move and stretch an image or a mask so that the box around its lungs lands on another."""
    return cut(square, lung_box.part(WHOLE.within(onto)), len(square))


def paste(host: Picture, donor: Picture, area: Array, lungs: Array) -> Picture:
    """Blend an aligned donor into the host, with soft edges, where the mask `area` lies within the host's `lungs`."""
    lungs = cv2.resize(lungs, area.shape)
    share = cv2.GaussianBlur(cv2.dilate(area, np.ones((3, 3))) * cv2.dilate(lungs, np.ones((3, 3))), (0, 0), 1.3)
    around = cv2.dilate(area, np.ones((15, 15))) * (1 - area) * lungs + 1e-6
    small_host, small_donor = (cv2.resize(each, area.shape, interpolation=cv2.INTER_AREA) for each in (host, donor))
    middle = (slice(len(area) // 5, -len(area) // 5),) * 2
    gain = float(small_host[middle].std() / (small_donor[middle].std() + 1))
    offset = float(np.average(small_host - gain * small_donor, weights=around))
    share = cv2.resize(share, host.shape)
    return grey(host * (1 - share) + (donor * np.float32(gain) + offset) * share)
