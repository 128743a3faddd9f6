"""Compressed frames to arrays. A stream's own size is checked against the header before it is decoded."""

import io
import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Jpeg2KImagePlugin

from cxr_daemon.errors import UnusableImage

Shape = tuple[int, int]

_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_JPEG_LS = 0xF7
_START_OF_CODESTREAM = b"\xff\x4f\xff\x51"


def decode_rle(frame: bytes, shape: Shape, samples: int, item_size: int) -> NDArray[Any]:
    dtype, count = np.dtype(f"<u{item_size}"), shape[0] * shape[1] * samples
    planes = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype, out=count * item_size), dtype, count)
    return np.moveaxis(planes.reshape(samples, *shape), 0, -1) if samples > 1 else planes.reshape(shape)


def decode_jpeg(frame: bytes, shape: Shape) -> NDArray[Any]:
    """Baseline, extended, lossless or JPEG-LS. Colour components come back as they were coded."""
    marker, offset = _jpeg_frame_header(frame)
    rows, columns, components = struct.unpack_from(">HHB", frame, offset + 5)
    _check_size((rows, columns), components, shape)
    # libjpeg fills what is missing with grey and reports success.
    if b"\xff\xd9" not in frame[-1024:] and not frame.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise UnusableImage("truncated", "the compressed pixel data is cut short")
    if marker == _JPEG_LS:
        return imagecodecs.jpegls_decode(frame)
    space = "RGB" if components == 3 else None
    try:
        return imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    except imagecodecs.Jpeg8Error:
        if marker != 0xC3:
            raise
        return imagecodecs.ljpeg_decode(frame)  # takes the oversized Huffman tables that some vendors write


def decode_jpeg2000(frame: bytes, shape: Shape, halvings: int) -> NDArray[Any]:
    """JPEG 2000 or HTJ2K, skipping up to `halvings` of the finest wavelet levels, which hold most of the work."""
    stream = frame[frame.index(_START_OF_CODESTREAM) :]
    width, height, left, top, _, _, _, _, components, depth = struct.unpack_from(">8IHB", stream, 8)
    _check_size((height - top, width - left), components, shape)
    if halvings and components == 1 and depth < 16 and not (left or top):
        try:
            return _reduced_jpeg2000(stream, halvings, depth + 1)
        except OSError:
            pass  # fewer levels than that, or damage that the full decode will name
    return imagecodecs.jpeg2k_decode(stream)


def _reduced_jpeg2000(stream: bytes, halvings: int, precision: int) -> NDArray[Any]:
    image = Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(stream))
    # Pillow rounds the reduced size to the nearest where the codec rounds up, so give it a size that divides.
    step = 1 << halvings
    image._size = (image.width + -image.width % step, image.height + -image.height % step)
    image.reduce = halvings
    values = np.asarray(image)
    return values >> (8 * values.itemsize - precision)


def _jpeg_frame_header(frame: bytes) -> tuple[int, int]:
    offset = 2
    while (marker := frame[offset + 1]) not in _FRAME_MARKERS:
        offset += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", frame, offset + 2)[0]
    return marker, offset


def _check_size(found: Shape, components: int, declared: Shape) -> None:
    if sorted(found) != sorted(declared) or components not in (1, 3):
        raise UnusableImage(
            "undecodable",
            f"the compressed picture is {found[1]} x {found[0]} x {components}, "
            f"but the header says {declared[1]} x {declared[0]}",
        )
