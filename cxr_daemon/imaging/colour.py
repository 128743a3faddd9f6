"""Turns three channels into grey. A radiograph may be tinted, but a picture with other colour is derived from one."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.errors import UnusableImage

_RGB_TO_YBR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_SAMPLE_SIDE = 320
_LEVELS = 16

# Distances from grey, or from the tint, in the Cb and Cr of 8-bit YBR.
_STRONGEST_TINT = 48
_LEAST_COLOUR = 9

# The shares of coloured pixels that pass. A side marker or a caption lies at the edge, and a finding's outline within.
_MOST_COLOURED = 0.03
_MOST_COLOURED_WITHIN = 0.0004
_EDGE = 0.15


def to_grey(channels: NDArray[Any], may_be_ybr: bool = True) -> NDArray[Any]:
    """Return the brightness of RGB or YBR pixels, or raise UnusableImage if their colour is more than a tint.

    Headers confuse RGB and YBR, so the reading that is nearer to grey is taken.
    """
    channels = np.ascontiguousarray(channels)
    first, second, third = cv2.split(channels)
    neutral = 1 << (8 * channels.itemsize - 1)
    if np.array_equal(second, third) and (np.array_equal(first, second) or (may_be_ybr and (second == neutral).all())):
        return first  # it is pure grey, as RGB or as YBR
    step = max(min(channels.shape[:2]) // _SAMPLE_SIDE, 1)
    sample = cv2.resize(channels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA).astype(np.float32)
    full_scale = 1 << max(int(sample.max()).bit_length(), 8)
    sample *= 256 / full_scale
    as_rgb, as_ybr = cv2.transform(sample, _RGB_TO_YBR), sample - np.array([0, 128, 128], np.float32)
    if may_be_ybr and np.abs(as_ybr[::4, ::4, 1:]).mean() < np.abs(as_rgb[::4, ::4, 1:]).mean():
        _require_mere_tint(as_ybr)
        return first
    _require_mere_tint(as_rgb)
    return cv2.transform(channels, _RGB_TO_YBR[:1])


def _require_mere_tint(ybr: NDArray[Any]) -> None:
    """A tint is a weak colour that follows from the brightness alone."""
    brightness, chroma = ybr[..., 0], ybr[..., 1] + 1j * ybr[..., 2]
    if np.abs(chroma).max() < _LEAST_COLOUR / 2:
        return
    levels, tints = _tint_by_brightness(brightness[::2, ::2].ravel(), chroma[::2, ::2].ravel())
    coloured = np.abs(chroma - np.interp(brightness, levels, tints)) > _LEAST_COLOUR
    top, left = (round(_EDGE * side) for side in coloured.shape)
    if (
        np.abs(tints).max() > _STRONGEST_TINT
        or coloured.mean() > _MOST_COLOURED
        or coloured[top:-top, left:-left].mean() > _MOST_COLOURED_WITHIN
    ):
        raise UnusableImage("colour", "the picture is in colour, like a heat map or other overlay")


def _tint_by_brightness(brightness: NDArray[Any], chroma: NDArray[Any]) -> tuple[list[float], list[complex]]:
    """Return the median brightness and the median colour of each band of brightness that holds enough pixels."""
    bands = brightness.clip(0, 255).astype(int) * _LEVELS // 256
    levels, tints = [], []
    for band in np.flatnonzero(np.bincount(bands) >= len(bands) // 200):
        members = bands == band
        levels.append(float(np.median(brightness[members])))
        tints.append(complex(np.median(chroma[members].real), np.median(chroma[members].imag)))
    return levels, tints
