"""Rendering one file: limits, decoding, reduction and display."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cxr_daemon.domain.pictures import MIN_SIDE, DecodedImage
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import greyscale, pixels
from cxr_daemon.imaging.dicomfile import HEADER_BYTES, is_raster, read_header
from cxr_daemon.imaging.fingerprint import DIGEST_SIDE, digest_of, fingerprint, halvings_to

_FINE_SIDE = 600
"""Pixels that are decoded anyway are kept this fine: it costs little, and holds the score closer to the full one's."""

Image.MAX_IMAGE_PIXELS = None  # `max_pixels` is checked instead, with a clearer message


def render(path: Path, side: int, max_pixels: int) -> DecodedImage:
    try:
        return (_raster if is_raster(path) else _dicom)(path, side, max_pixels)
    except UnusableImage:
        raise
    except Exception as error:  # every codec has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise UnusableImage("file_error", f"the file cannot be read: {error.strerror}") from error
        raise UnusableImage("undecodable", f"the pixel data is damaged ({type(error).__name__})") from error


def _dicom(path: Path, side: int, max_pixels: int) -> DecodedImage:
    with path.open("rb") as file:
        dataset, stream = read_header(file)
        rows, columns = dataset.get("Rows") or 0, dataset.get("Columns") or 0
        if rows and columns:
            _check_size(rows, columns, max_pixels)
        if stream is not file:
            file.seek(0)
            depth = min(dataset.get("BitsAllocated", 8) // 8 * dataset.get("SamplesPerPixel", 1), 6)
            dataset, stream = read_header(file, HEADER_BYTES + rows * columns * depth)
        data, encapsulated = pixels.pixel_data(dataset, stream)
    _check_size(rows, columns, max_pixels)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnusableImage("multi_frame", f"the image has {dataset.NumberOfFrames} frames, not one")
    stored = pixels.stored_values(dataset, data, encapsulated, halvings_to(max(side, DIGEST_SIDE), (rows, columns)))
    digest = digest_of(stored, (rows, columns), dataset.get("BitsStored") or dataset.BitsAllocated)
    reduced = _reduced(stored, side)
    return DecodedImage(greyscale.display(dataset, reduced), fingerprint(digest, reduced))


def _raster(path: Path, side: int, max_pixels: int) -> DecodedImage:
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        _check_size(image.height, image.width, max_pixels)
        image.draft("L", (max(side, _FINE_SIDE),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            picture = greyscale.stretch(_reduced(np.asarray(image), side))
        elif image.has_transparency_data:
            on_black = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            picture = _reduced(np.asarray(on_black.convert("L")), side)
        else:
            picture = _reduced(np.asarray(image.convert("L")), side)
    return DecodedImage(picture, fingerprint(digest_of(picture, (picture.shape[0], picture.shape[1]), 8), picture))


def _check_size(rows: int, columns: int, max_pixels: int) -> None:
    if rows * columns > max_pixels:
        raise UnusableImage("too_large", f"the picture is {columns} x {rows}, over the limit of {max_pixels} pixels")
    if min(rows, columns) < MIN_SIDE:
        raise UnusableImage("too_small", f"the picture is {columns} x {rows}; each side needs {MIN_SIDE} pixels")


def _reduced(values: NDArray[Any], side: int) -> NDArray[Any]:
    """Averaging integers in twos is OpenCV's quickest path, and leaves the tables a small picture to work on."""
    if values.itemsize > 2 or values.dtype == np.int8:
        values = values.astype(np.float32)
    for _ in range(halvings_to(max(side, _FINE_SIDE), values.shape)):
        rows, columns = values.shape[0] // 2, values.shape[1] // 2
        values = cv2.resize(values[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    return values
