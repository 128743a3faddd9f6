"""From prepared pixels to one network's input: crop, low-pass, and bring to a standard contrast."""

import cv2
import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.manifest import View
from cxr_daemon.inference.pixels import WHOLE, Array, Box

_CENTRE = Box(0.09, 0.09, 0.82, 0.82)
_LUNG_MARGIN = 1.22
_LEAST_EXTENT = 0.45
"""No crop is narrower, so that a lung which the pixel check misses stays in sight."""
_AROUND_LUNGS = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 5))
_OCTAVES = ((0.0075, 5.25), (0.015, 6.75), (0.03, 9), (0.06, 12))
"""For each band of detail: the blur that parts it from the next, as a share of the side, and its standard strength."""


def frame(view: View, lungs: Array) -> Box:
    """Give the part of the prepared pixels that a view shows. `lungs` is the pixel check's map, 0 to 1."""
    return frame_around(view, lung_box(lungs))


def frame_around(view: View, lungs: Box) -> Box:
    """Do the same from the box around the lungs."""
    if view.crop == "whole":
        return WHOLE
    if view.crop == "centre":
        return _CENTRE
    (left, width), (top, height) = _with_margin(lungs.left, lungs.width), _with_margin(lungs.top, lungs.height)
    return Box(left, top, width, height)


def lung_box(lungs: Array) -> Box:
    """Find the box around both lungs from quantiles, which move smoothly where a bounding box would jump."""
    sure = np.clip((lungs - 0.25) * 2, 1e-5, 1)
    (left, right), (top, bottom) = _extent(sure.sum(axis=0)), _extent(sure.sum(axis=1))
    return Box(left, top, right - left, bottom - top)


def _extent(profile: Array) -> list[float]:
    share = np.concatenate([[0], np.cumsum(profile)]) / profile.sum()
    return np.interp([0.015, 0.985], share, np.linspace(0, 1, len(share))).tolist()


def _with_margin(start: float, length: float) -> tuple[float, float]:
    widened = min(max(length * _LUNG_MARGIN, _LEAST_EXTENT), 1)
    return min(max(start + (length - widened) / 2, 0), 1 - widened), widened


def render(pixels: Picture, view: View, box: Box, lungs: Array | None = None, degrees: float = 0) -> Array:
    shown: Array = pixels.astype(np.float32) if view.unrounded else pixels
    if view.blur:
        shown = cv2.GaussianBlur(shown, (0, 0), view.blur)
    shown = cut(shown, box, view.size, degrees)
    if view.equalise:
        shown = _equalise_floats(shown) if view.unrounded else _equalise(shown)
    if view.standardise:
        shown = _standardise(shown.astype(np.float32))
    if view.standard_detail:
        weights = np.ones_like(shown) if lungs is None else cut(lungs, box, view.size, degrees) + 0.02
        shown = _standard_detail(shown.astype(np.float32), (weights / weights.sum()).astype(np.float32))
    if view.mask and lungs is not None:
        keep = cut(cv2.dilate(lungs, _AROUND_LUNGS), box, view.size, degrees)
        shown = (shown * keep + 128 * (1 - keep)).astype(shown.dtype)
    return shown


def cut(square: Array, box: Box, size: int, degrees: float = 0) -> Array:
    """Resample a box of a square image, turned about its centre, to `size` x `size`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) * [box.width, box.height] * len(square) / size
    centre = np.array([box.left + box.width / 2, box.top + box.height / 2]) * len(square) - 0.5
    matrix = np.column_stack([linear, centre - linear.sum(axis=1) * (size - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(square, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def placed(cells: Array, box: Box, side: int) -> Array:
    """Undo `cut` for a map that has no negative values: enlarge it into its box of a square, with zeros around it."""
    across, down = box.width * side / cells.shape[1], box.height * side / cells.shape[0]
    matrix = np.array([[across, 0, box.left * side + (across - 1) / 2], [0, down, box.top * side + (down - 1) / 2]])
    return np.maximum(cv2.warpAffine(cells.astype(np.float32), matrix, (side, side), flags=cv2.INTER_CUBIC), 0)


def _standardise(values: Array) -> Array:
    margin = len(values) // 8
    mean, deviation = cv2.meanStdDev(values[margin:-margin, margin:-margin])
    return (values - mean.item()) * (50 / (deviation.item() + 1)) + 110


def _standard_detail(rest: Array, weights: Array) -> Array:
    """Split the view into octaves of detail, and scale each to its standard strength where the weights lie."""
    shown = np.full_like(rest, 110)
    for blur, strength in _OCTAVES:
        sigma = blur * len(rest)
        smooth = cv2.GaussianBlur(rest, (2 * int(2 * sigma) + 3,) * 2, sigma)  # half the usual width, for speed
        band, rest = rest - smooth, smooth
        shown += band * (strength / (1.25 * float((np.abs(band) * weights).sum()) + 0.3))
    rest -= (rest * weights).sum()
    return shown + rest * (45 / (float(np.sqrt(np.square(rest).mean())) + 1))


def _equalise(pixels: Array) -> Array:
    """Replace each grey level by its mid-rank, which undoes any window or gamma that did not clip."""
    return cv2.LUT(pixels, _mid_ranks(np.bincount(pixels.ravel(), minlength=256)).round().astype(np.uint8))


def _equalise_floats(values: Array) -> Array:
    """Each value is shared between the two grey levels around it, so the result moves smoothly with the values."""
    below = values.ravel().astype(np.intp)
    excess = values.ravel() - below
    shared = np.bincount(below, excess, 257)
    ranks = _mid_ranks(np.bincount(below, minlength=257) - shared + np.roll(shared, 1))
    return (ranks[below] + np.diff(ranks)[below] * excess).astype(np.float32).reshape(values.shape)


def _mid_ranks(counts: Array) -> Array:
    return (np.cumsum(counts) - counts / 2) * (255 / counts.sum())
