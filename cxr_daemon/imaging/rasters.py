"""Reads PNG and JPEG files as grey values, the right way up."""

import contextlib
import io
import logging
import struct
from collections.abc import Callable
from typing import Any

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import JpegImagePlugin

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import colour, jpeg
from cxr_daemon.imaging.jpeg_header import END_OF_IMAGE, JpegHeader, read_jpeg_header

_ORIENTATION_TAG = 0x0112
# For each EXIF orientation: whether to mirror the picture, and then how often to turn it anticlockwise.
_CORRECTIONS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}

logging.getLogger("imagecodecs").disabled = True  # libpng remarks on colour profiles and interlacing

RequireSize = Callable[[int, int], None]


def read_raster(data: bytes, require_size: RequireSize) -> NDArray[Any]:
    """Decode a file's content. `require_size` gets the rows and columns first, and may refuse them."""
    if data.startswith(b"\x89PNG"):
        return _upright(_read_png(data, require_size), _exif_after(b"eXIf", data, len(data)))
    header = read_jpeg_header(data)
    require_size(*header.shape)
    return _upright(_read_jpeg(data, header), _exif_after(b"Exif\0\0", data, header.scan_offset))


def _read_png(data: bytes, require_size: RequireSize) -> NDArray[Any]:
    columns, rows = struct.unpack_from(">II", data, 16)
    require_size(rows, columns)
    try:
        values = imagecodecs.png_decode(data)  # Pillow drops the low bytes of 16-bit colour, and fills in missing rows
    except imagecodecs.PngError as error:
        raise UnusableImage("undecodable", "the PNG file is cut short or damaged") from error
    if values.ndim == 3 and values.shape[2] in (2, 4):
        values = _on_black(values[..., :-1], values[..., -1:])
    if values.ndim == 3 and values.shape[2] == 3:
        return colour.to_grey(values, may_be_ybr=False)
    return values.reshape(rows, columns)


def _on_black(colours: NDArray[Any], opacity: NDArray[Any]) -> NDArray[Any]:
    opaque = int(opacity.max())
    if opacity.min() == opaque:
        return colours
    return cv2.multiply(np.ascontiguousarray(colours), opacity.repeat(colours.shape[2], axis=2), scale=1 / opaque)


def _read_jpeg(data: bytes, header: JpegHeader) -> NDArray[Any]:
    if header.components == 4:
        cmyk = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
        return colour.to_grey(np.asarray(cmyk.convert("RGB")), may_be_ybr=False)
    end = data.find(END_OF_IMAGE, header.scan_offset)  # cameras append previews and films
    values = jpeg.decode_jpeg(data[: max(end, header.scan_offset) + 2], header.shape).values
    if values.ndim == 3:
        return colour.to_grey(values)
    return values


def _exif_after(label: bytes, data: bytes, end: int) -> bytes:
    start = data.find(label, 0, end)
    if start < 0:
        return b""
    return data[start + len(label) :][: 1 << 16].removeprefix(b"Exif\0\0")


def _upright(values: NDArray[Any], exif: bytes) -> NDArray[Any]:
    mirrored, turns = _CORRECTIONS.get(_orientation(exif), (False, 0))
    if mirrored:
        values = values[:, ::-1]
    return np.ascontiguousarray(np.rot90(values, turns))


def _orientation(exif: bytes) -> int:
    """Read this one tag. Pillow gives up at any malformed tag before it."""
    order = {b"II": "<", b"MM": ">"}.get(exif[:2])
    if order is None:
        return 1
    with contextlib.suppress(struct.error):
        (directory,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, _, _, first, second = struct.unpack_from(f"{order}HHIHH", exif, entry)
            if tag == _ORIENTATION_TAG:
                return first or second  # some programs write it in 32 bits
    return 1
