"""Display shutters (PS3.3 C.7.6.11) and pixels that are not square."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.imaging.attributes import numbers

Mask = NDArray[np.bool_]

_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
_PIXEL_SIZES = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_LEAST_OPENING = 0.01
_MAX_ASPECT = 4


def shutter_opening(dataset: Dataset, shape: tuple[int, ...]) -> Mask | None:
    """Mark what the shutters leave visible, on a grid of this shape that covers the image. None means everything.

    A shutter that is incomplete, or closed as some devices leave an unused one, is disregarded.
    """
    kinds = str(dataset.get("ShutterShape") or "").upper()
    if not kinds:
        return None
    # The positions of the grid's cells, in the image's rows and columns, which count from 1.
    rows = (np.arange(shape[0])[:, None] + 0.5) * dataset.Rows / shape[0] + 0.5
    columns = (np.arange(shape[1])[None] + 0.5) * dataset.Columns / shape[1] + 0.5
    opening = np.ones(shape, bool)
    for kind, shutter in (("RECTANGULAR", _rectangle), ("CIRCULAR", _circle), ("POLYGONAL", _polygon)):
        if kind not in kinds:
            continue
        visible = shutter(dataset, rows, columns)
        if visible is not None and (opening & visible).mean() >= _LEAST_OPENING:
            opening &= visible
    if opening.all():
        return None
    if shape[0] < dataset.Rows:  # a reduced cell on the edge is a blend of both sides
        return cv2.erode(opening.view(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)
    return opening


def bounds(mask: Mask) -> tuple[slice, slice]:
    """Return the rows and columns that hold all of a mask."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def with_square_pixels(dataset: Dataset, picture: Picture) -> Picture:
    """Stretch a picture along the side on which its pixels are longer."""
    aspect = _aspect(dataset)
    if abs(aspect - 1) < 0.01:
        return picture
    stretched = cv2.resize(picture, None, fx=max(1 / aspect, 1), fy=max(aspect, 1), interpolation=cv2.INTER_LINEAR)
    return stretched.astype(np.uint8, copy=False)


def _aspect(dataset: Dataset) -> float:
    """Return a pixel's height over its width, from the first attribute that gives a credible one."""
    for keyword in _PIXEL_SIZES:
        sides = numbers(dataset, keyword)
        if len(sides) == 2 and 0 < max(sides) <= _MAX_ASPECT * min(sides):
            return sides[0] / sides[1]
    return 1


def _rectangle(dataset: Dataset, rows: NDArray[np.float64], columns: NDArray[np.float64]) -> Mask | None:
    edges = [value for edge in _EDGES for value in numbers(dataset, f"Shutter{edge}Edge")]
    if len(edges) != 4:
        return None
    (left, right), (top, bottom) = sorted(edges[:2]), sorted(edges[2:])
    return ((rows >= top) & (rows <= bottom)) & ((columns >= left) & (columns <= right))


def _circle(dataset: Dataset, rows: NDArray[np.float64], columns: NDArray[np.float64]) -> Mask | None:
    values = numbers(dataset, "CenterOfCircularShutter") + numbers(dataset, "RadiusOfCircularShutter")
    if len(values) != 3:
        return None
    row, column, radius = values  # the radius counts pixels along a row
    return np.square((rows - row) * _aspect(dataset)) + np.square(columns - column) <= radius**2


def _polygon(dataset: Dataset, rows: NDArray[np.float64], columns: NDArray[np.float64]) -> Mask | None:
    vertices = numbers(dataset, "VerticesOfThePolygonalShutter")
    if len(vertices) < 6 or len(vertices) % 2:
        return None
    across = (np.array(vertices[1::2]) - 0.5) * columns.size / dataset.Columns - 0.5
    down = (np.array(vertices[::2]) - 0.5) * rows.size / dataset.Rows - 0.5
    corners = np.column_stack([across, down]).clip(-(1 << 15), 1 << 15).round().astype(np.int32)
    return cv2.fillPoly(np.zeros((rows.size, columns.size), np.uint8), [corners], (1,)).astype(bool)
