"""From a picture of any size to the small square that engines take."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.verdict import Picture

Array = NDArray[Any]

SIDE = 224
_FLAT = 6
"""Grey levels within which a line of pixels counts as flat."""
_MARKED = 0.08
"""The share of a flat line that lettering may cover."""


class Box(NamedTuple):
    """A rectangle, in fractions of the picture that holds it."""

    left: float
    top: float
    width: float
    height: float

    def part(self, inner: "Box") -> "Box":
        """`inner`, given in fractions of this box, in fractions of the whole."""
        return Box(
            self.left + inner.left * self.width,
            self.top + inner.top * self.height,
            inner.width * self.width,
            inner.height * self.height,
        )


WHOLE = Box(0, 0, 1, 1)


class Prepared(NamedTuple):
    pixels: Picture
    box: Box
    """The part of the picture that the pixels show."""


def prepare(picture: Picture) -> Prepared:
    """Trim letterboxing and collimation bands, and squeeze the rest to SIDE x SIDE."""
    small = squeeze(picture)
    top, bottom, left, right = _content(small)
    box = Box(left / SIDE, top / SIDE, (right - left) / SIDE, (bottom - top) / SIDE)
    if box == WHOLE:
        return Prepared(small, box)
    rows, columns = (length / SIDE for length in picture.shape)
    kept = picture[int(top * rows) : int(np.ceil(bottom * rows)), int(left * columns) : int(np.ceil(right * columns))]
    return Prepared(squeeze(kept), box)


def squeeze(picture: Array, side: int = SIDE) -> Array:
    """Resize to a square. OpenCV averages areas only when both axes shrink, so short axes are stretched first."""
    rows, columns = picture.shape
    if min(rows, columns) < side:
        picture = cv2.resize(picture, (max(columns, side), max(rows, side)), interpolation=cv2.INTER_CUBIC)
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)


def _content(small: Picture) -> tuple[int, int, int, int]:
    """Top, bottom, left and right of what is not border. Two rounds, since one band can hide another."""
    top, bottom, left, right = 0, SIDE, 0, SIDE
    for _ in range(2):
        top, bottom = _span(small[:, left:right])
        left, right = _span(small[top:bottom].T)
    return top, bottom, left, right


def _span(lines: Picture) -> tuple[int, int]:
    """The range of lines between the flat ones at either end; all of them if little else is left."""
    ordered = np.sort(lines, axis=1, kind="stable")
    spare = int(lines.shape[1] * _MARKED / 2)
    varied = np.flatnonzero(ordered[:, -1 - spare] - ordered[:, spare] > _FLAT)
    if len(varied) < SIDE // 5:
        return 0, SIDE
    return int(varied[0]), int(varied[-1]) + 1
