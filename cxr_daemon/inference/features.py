"""Numbers that tell one device or processing from another, for drift detection."""

import cv2
import numpy as np

from cxr_daemon.inference.pixels import Array, Prepared


def describe(shape: tuple[int, ...], prepared: Prepared, lungs: Array) -> dict[str, float]:
    """Taken before equalisation, which would hide a change of window. Grey levels run from 0 to 1."""
    grey = prepared.pixels.astype(np.float32) / 255
    features = {
        "aspect": shape[1] / shape[0],
        "trimmed": 1 - prepared.box.width * prepared.box.height,
        "lung_area": lungs.mean(),
        "lung_brightness": np.average(cv2.resize(grey, lungs.shape, interpolation=cv2.INTER_AREA), None, lungs + 1e-6),
        "brightness": grey.mean(),
        "contrast": grey.std(),
        **_histogram(prepared.pixels),
        **_detail(grey),
    }
    return {name: round(float(value), 5) for name, value in features.items()}


def _histogram(pixels: Array) -> dict[str, float]:
    shares = np.bincount(pixels.ravel(), minlength=256) / pixels.size
    shadows, highlights = np.searchsorted(np.cumsum(shares), [0.05, 0.95]) / 255
    present = shares[shares > 0]
    return {
        "shadows": shadows,
        "highlights": highlights,
        "clipped": shares[:3].sum() + shares[-3:].sum(),
        "entropy": -(present * np.log2(present)).sum(),
    }


def _detail(grey: Array) -> dict[str, float]:
    """The energy in three octaves, relative to the contrast: sharpening, denoising and local contrast move these."""
    contrast = grey.std() + 1e-6
    energies = {}
    for name in ("fine_detail", "medium_detail", "coarse_detail"):
        smaller = cv2.pyrDown(grey)
        energies[name] = np.abs(grey - cv2.pyrUp(smaller)).mean() / contrast
        grey = smaller
    return energies
