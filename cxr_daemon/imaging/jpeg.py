"""Decodes JPEG (ITU-T T.81) and JPEG-LS, and refuses a picture that the decoder had to make up.

Where data is missing, libjpeg fills in mid-grey and reports success. A sound scan's data ends exactly with its last
pixel, which a cut or a hole almost never leaves true, so that is what is tested here.
"""

import re
import struct
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.imaging.frames import Frame, Shape, cut_short, damaged, require_size
from cxr_daemon.imaging.jpeg_halves import decode_in_halves
from cxr_daemon.imaging.jpeg_header import (
    BASELINE,
    BLOCK,
    END_OF_IMAGE,
    EXTENDED,
    JPEG_LS,
    LOSSLESS,
    NOISE,
    PROGRESSIVE,
    JpegHeader,
    read_jpeg_header,
)

_HOLE = bytes(128)
_RESTART_MARKER = re.compile(rb"\xff[\xd0-\xd7]")
_END_OF_CODED_DATA = re.compile(rb"\xff[\xd0-\xd7\xc4\xda]")  # a restart, or the next scan or its table
_SPARE_BYTES = 8
"""So many unused bytes at a scan's end are tolerated, as some encoders leave a few."""

Decode = Callable[[bytes], NDArray[Any]]


def decode_jpeg(data: bytes, shape: Shape) -> Frame:
    """Decode baseline, extended, progressive or lossless JPEG, or JPEG-LS. Colours come back as they were coded."""
    header = read_jpeg_header(data)
    require_size(header.shape, header.components, shape)
    end = data.rfind(END_OF_IMAGE, header.scan_offset)
    if end < 0:
        raise cut_short()
    if header.process == JPEG_LS:
        return Frame(imagecodecs.jpegls_decode(data), header.precision)  # CharLS reports damage by itself
    if header.zeros_are_a_hole and _HOLE in data[header.scan_offset : end].rstrip(b"\0"):
        raise damaged()
    colours = "RGB" if header.components == 3 else None

    def with_libjpeg(stream: bytes) -> NDArray[Any]:
        return imagecodecs.jpeg8_decode(stream, colorspace=colours, outcolorspace=colours)

    try:
        values = decode_in_halves(data, header, end)
        if values is None:
            values = _decode_if_plainly_sound(data, header, with_libjpeg)
        if values is None:
            values = _decode_and_examine(data[:end], header, with_libjpeg)
    except imagecodecs.Jpeg8Error:
        if header.process != LOSSLESS:
            raise
        # This decoder takes the oversized Huffman tables that some vendors write.
        values = _decode_and_examine(data[:end], header, imagecodecs.ljpeg_decode)
    return Frame(values, header.precision)


def _decode_if_plainly_sound(data: bytes, header: JpegHeader, decode: Decode) -> NDArray[Any] | None:
    """Decode a usual stream once, with some more rows than it has, in which to see where its data ended."""
    if not header.has_one_scan or header.restarts is not None:
        return None
    if header.process == LOSSLESS and header.components > 1:
        return None
    rows, grey = header.shape[0], 1 << (header.precision - 1)
    height, width = header.unit
    taller = bytearray(data)
    struct.pack_into(">H", taller, header.rows_offset, rows + 2 * height)
    values = decode(taller)  # type: ignore[arg-type]
    if header.process == LOSSLESS:
        # The row in which the data ends is finished from zero bits, which give equal steps. Then comes grey.
        last, filling = values[rows], values[rows + 1]
        steps = np.diff(last[BLOCK:]) & (2 * grey - 1)
        if (steps != steps[0]).any():
            return None
    else:
        # The unit in which the data ends is finished from zero bits. Then comes grey.
        beyond = np.atleast_3d(values)[rows + -rows % height :][:height, :, 0]
        last, filling = beyond[:, :width], beyond[:, 2 * width :]
    if (last == grey).all() or (filling != grey).any():
        return None
    return values[:rows]


def _decode_and_examine(data: bytes, header: JpegHeader, decode: Decode) -> NDArray[Any]:
    """Decode a stream, given without its end marker, and again with other bytes at the end of its scan.

    Bytes that are added must change nothing, and bytes that replace the last ones must change something.
    """
    data = data.rstrip(b"\xff")
    values = decode(data + END_OF_IMAGE)
    if header.process not in (BASELINE, EXTENDED, PROGRESSIVE, LOSSLESS):
        return values  # arithmetic coding may leave its last zeros out
    start, scan = data[: header.scan_offset], data[header.scan_offset :]

    def decodes_alike(other_scan: bytes) -> bool:
        return np.array_equal(decode(start + other_scan + END_OF_IMAGE), values)

    if header.restarts and len(_RESTART_MARKER.findall(scan)) < header.restarts:
        raise cut_short()
    if not decodes_alike(_END_OF_CODED_DATA.sub(lambda marker: NOISE[:4] + marker[0], scan) + NOISE):
        raise cut_short()
    shortened = scan[:-_SPARE_BYTES].rstrip(b"\xff")
    if header.has_one_scan and all(decodes_alike(shortened + noise) for noise in (NOISE, NOISE[::-1])):
        unpadded = data.rstrip(b"\0")
        if len(data) - len(unpadded) < _SPARE_BYTES:
            raise damaged()
        return _decode_and_examine(data[: len(unpadded) + 2], header, decode)  # the spare bytes may be mere padding
    return values
