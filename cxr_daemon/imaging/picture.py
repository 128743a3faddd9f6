"""Renders one file: it applies the limits, decodes, reduces and displays."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from cxr_daemon.domain.pictures import MIN_SIDE, DecodedImage
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import geometry, greyscale, pixels
from cxr_daemon.imaging.attributes import number
from cxr_daemon.imaging.dicomfile import HEADER_BYTES, is_raster, read_header
from cxr_daemon.imaging.fingerprint import DIGEST_SIDE, digest_of, fingerprint, halvings_to
from cxr_daemon.imaging.rasters import read_raster

_FINE_SIDE = 600
"""Pixels that are decoded anyway are kept this fine: it costs little, and holds the score closer to the full one's."""

_COARSE_GRID = (100, 100)


def render(path: Path, side: int, max_pixels: int) -> DecodedImage:
    """Return a picture of the whole image, reduced to no shorter side than `side`, or raise UnusableImage."""
    try:
        if is_raster(path):
            return _render_raster(path, side, max_pixels)
        return _render_dicom(path, side, max_pixels)
    except UnusableImage:
        raise
    except Exception as error:  # every codec has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise UnusableImage("file_error", f"the file cannot be read: {error.strerror}") from error
        raise UnusableImage("undecodable", "the pixel data is damaged") from error


def _render_dicom(path: Path, side: int, max_pixels: int) -> DecodedImage:
    dataset, data = _read_dicom(path, max_pixels)
    shape, visible = (dataset.Rows, dataset.Columns), _visible_shape(dataset)
    frame = pixels.stored_values(dataset, data, halvings_to(max(side, DIGEST_SIDE), visible))
    digest = digest_of(frame.values, shape, dataset.get("BitsStored") or dataset.BitsAllocated)
    decoded_share = min(frame.values.shape) / min(shape)
    stored = _halved(frame.values, halvings_to(max(side, _FINE_SIDE), (round(min(visible) * decoded_share),)))
    opening = geometry.shutter_opening(dataset, stored.shape)
    if opening is None:
        picture = greyscale.display(dataset, stored, np.zeros(stored.shape, bool), frame.precision)
    else:
        picture, box = np.zeros(stored.shape, np.uint8), geometry.bounds(opening)
        picture[box] = greyscale.display(dataset, stored[box], ~opening[box], frame.precision)
        picture[~opening] = 0
    return DecodedImage(geometry.with_square_pixels(dataset, picture), fingerprint(digest, stored))


def _read_dicom(path: Path, max_pixels: int) -> tuple[Dataset, pixels.PixelData]:
    with path.open("rb") as file:
        dataset, stream = read_header(file)
        rows, columns = dataset.get("Rows") or 0, dataset.get("Columns") or 0
        if rows and columns:
            _require_size(rows, columns, max_pixels)
        if stream is not file:  # it is deflated, and only now do we know how much of it to unpack
            file.seek(0)
            depth = min(dataset.get("BitsAllocated", 8) // 8 * dataset.get("SamplesPerPixel", 1), 6)
            dataset, stream = read_header(file, HEADER_BYTES + rows * columns * depth)
        data = pixels.pixel_data(dataset, stream)
    _require_size(rows, columns, max_pixels)
    if (frames := number(dataset, "NumberOfFrames") or 1) > 1:
        raise UnusableImage("multi_frame", f"the image has {frames:g} frames, not one")
    return dataset, data


def _visible_shape(dataset: Dataset) -> tuple[int, int]:
    """Return the size of what the shutters leave open. It is this part that must keep enough pixels."""
    opening = geometry.shutter_opening(dataset, _COARSE_GRID)
    if opening is None or not opening.any():
        return dataset.Rows, dataset.Columns
    height, width = opening[geometry.bounds(opening)].shape
    return dataset.Rows * height // _COARSE_GRID[0], dataset.Columns * width // _COARSE_GRID[1]


def _render_raster(path: Path, side: int, max_pixels: int) -> DecodedImage:
    values = read_raster(path.read_bytes(), lambda rows, columns: _require_size(rows, columns, max_pixels))
    digest = digest_of(values, (values.shape[0], values.shape[1]), 8 * values.itemsize)
    picture = reduced = _halved(values, halvings_to(max(side, _FINE_SIDE), values.shape))
    if values.dtype != np.uint8:
        picture = greyscale.stretch(reduced)
    return DecodedImage(picture, fingerprint(digest, reduced))


def _require_size(rows: int, columns: int, max_pixels: int) -> None:
    if rows * columns > max_pixels:
        raise UnusableImage("too_large", f"the picture is {columns} x {rows}, over the limit of {max_pixels} pixels")
    if min(rows, columns) < MIN_SIDE:
        raise UnusableImage("too_small", f"the picture is {columns} x {rows}; each side needs {MIN_SIDE} pixels")


def _halved(values: NDArray[Any], times: int) -> NDArray[Any]:
    """Average the values in twos. On integers that is OpenCV's quickest path, and it leaves the tables less work."""
    if values.itemsize > 2:
        values = values.astype(np.float32)
    elif values.dtype == np.int8:
        values = values.astype(np.int16)
    for _ in range(times):
        rows, columns = values.shape[0] // 2, values.shape[1] // 2
        values = cv2.resize(values[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    return values
