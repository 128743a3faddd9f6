"""From a picture of any size to the small square that engines take."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.verdict import Picture

Array = NDArray[Any]

SIDE = 224
"""The side of the prepared pixels. Most public healthy chests are no larger, so finer detail would pass for disease."""
_FLAT = 6
"""Grey levels within which a line of pixels counts as flat."""
_MARKED = 0.08
"""The share of a flat line that lettering may cover."""
_SLACK = 1e-6
"""Keeps a box's edge that lies on a pixel's edge from being rounded past it."""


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

    def within(self, outer: "Box") -> "Box":
        """This box, given in fractions of the whole, in fractions of `outer`."""
        return Box(
            (self.left - outer.left) / outer.width,
            (self.top - outer.top) / outer.height,
            self.width / outer.width,
            self.height / outer.height,
        )

    def grown(self, factor: float) -> "Box":
        """This box, enlarged about its centre as far as the picture allows."""
        left = max(self.left - self.width * (factor - 1) / 2, 0)
        top = max(self.top - self.height * (factor - 1) / 2, 0)
        right = min(self.left + self.width * (factor + 1) / 2, 1)
        bottom = min(self.top + self.height * (factor + 1) / 2, 1)
        return Box(left, top, right - left, bottom - top)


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
    return Prepared(squeeze(_crop(picture, box)[0]), box)


def prepare_part(picture: Picture, box: Box) -> Prepared:
    """Prepare only what lies in a box of the picture."""
    part, exact = _crop(picture, box)
    prepared = prepare(part)
    return Prepared(prepared.pixels, exact.part(prepared.box))


def _crop(picture: Picture, box: Box) -> tuple[Picture, Box]:
    """Cut out the whole pixels that a box touches, and say exactly which part that is."""
    rows, columns = picture.shape
    left, right = int(box.left * columns + _SLACK), int(np.ceil((box.left + box.width) * columns - _SLACK))
    top, bottom = int(box.top * rows + _SLACK), int(np.ceil((box.top + box.height) * rows - _SLACK))
    exact = Box(left / columns, top / rows, (right - left) / columns, (bottom - top) / rows)
    return picture[top:bottom, left:right], exact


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
