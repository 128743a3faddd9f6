"""Decodes JPEG (ITU-T T.81) and JPEG-LS, and refuses a picture that the decoder had to make up.

Where data is missing, libjpeg fills in mid-grey and reports success. A sound scan's data ends exactly with its last
pixel, which a cut or a hole almost never leaves true, so that is what is tested here.
"""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.imaging.frames import Frame, Shape, cut_short, damaged, require_size

END_OF_IMAGE = b"\xff\xd9"

_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_BASELINE, _EXTENDED, _PROGRESSIVE, _LOSSLESS, _JPEG_LS = 0xC0, 0xC1, 0xC2, 0xC3, 0xF7
_START_OF_SCAN, _RESTART_INTERVAL, _HUFFMAN_TABLES = 0xDA, 0xDD, 0xC4
_FIRST_AC_TABLE = 0x10
_HOLE = bytes(128)
_RESTART_MARKER = re.compile(rb"\xff[\xd0-\xd7]")
_END_OF_CODED_DATA = re.compile(rb"\xff[\xd0-\xd7\xc4\xda]")  # a restart, or the next scan or its table
_BLOCK = 8
_SPARE_BYTES = 8
"""So many unused bytes at a scan's end are tolerated, as some encoders leave a few."""
_NOISE = bytes((151 * number + 90) % 251 for number in range(32))

Decode = Callable[[bytes], NDArray[Any]]


@dataclass(frozen=True)
class JpegHeader:
    """What a stream says of itself before its first scan."""

    process: int
    precision: int
    shape: Shape
    components: int
    unit: Shape
    """The size of a minimum coded unit, in a scan that holds all components."""
    rows_offset: int
    scan_offset: int
    restarts: int | None
    """How many restart markers the scan must hold, if it has any."""
    has_one_scan: bool
    zeros_are_a_hole: bool
    """False if a long run of zero bytes can be a flat area, as it can if zero bits code the end of a block."""


def read_jpeg_header(data: bytes) -> JpegHeader:
    segments: dict[int, int] = {}
    shortest_codes: dict[int, int] = {}
    offset = 2
    while _START_OF_SCAN not in segments:
        offset = data.find(b"\xff", offset)
        if not 0 <= offset < len(data) - 4:
            raise cut_short()
        if data[offset + 1] in (0, 0xFF):
            offset += 1
        else:
            marker, end = data[offset + 1], offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
            segments[marker] = offset + 4
            if marker == _HUFFMAN_TABLES:
                shortest_codes |= _symbols_of_shortest_codes(data[offset + 4 : end])
            offset = end
    process = min(_FRAME_MARKERS & segments.keys())
    start = segments[process]
    precision, rows, columns, components = struct.unpack_from(">BHHB", data, start)
    has_one_scan = process in (_BASELINE, _EXTENDED, _LOSSLESS) and data[segments[_START_OF_SCAN]] == components
    unit = _unit(process, sampling=data[start + 7 : start + 6 + 3 * components : 3])
    restarts = None
    if has_one_scan and _RESTART_INTERVAL in segments:
        (interval,) = struct.unpack_from(">H", data, segments[_RESTART_INTERVAL])
        if interval:
            restarts = (math.ceil(rows / unit[0]) * math.ceil(columns / unit[1]) - 1) // interval
    return JpegHeader(
        process=process,
        precision=precision,
        shape=(rows, columns),
        components=components,
        unit=unit,
        rows_offset=start + 1,
        scan_offset=offset,
        restarts=restarts,
        has_one_scan=has_one_scan,
        zeros_are_a_hole=process in (_BASELINE, _EXTENDED) and bool(shortest_codes.get(_FIRST_AC_TABLE)),
    )


def decode_jpeg(data: bytes, shape: Shape) -> Frame:
    """Decode baseline, extended, progressive or lossless JPEG, or JPEG-LS. Colours come back as they were coded."""
    header = read_jpeg_header(data)
    require_size(header.shape, header.components, shape)
    end = data.rfind(END_OF_IMAGE, header.scan_offset)
    if end < 0:
        raise cut_short()
    if header.process == _JPEG_LS:
        return Frame(imagecodecs.jpegls_decode(data), header.precision)  # CharLS reports damage by itself
    if header.zeros_are_a_hole and _HOLE in data[header.scan_offset : end].rstrip(b"\0"):
        raise damaged()
    colours = "RGB" if header.components == 3 else None

    def with_libjpeg(stream: bytes) -> NDArray[Any]:
        return imagecodecs.jpeg8_decode(stream, colorspace=colours, outcolorspace=colours)

    try:
        values = _decode_if_plainly_sound(data, header, with_libjpeg)
        if values is None:
            values = _decode_and_examine(data[:end], header, with_libjpeg)
    except imagecodecs.Jpeg8Error:
        if header.process != _LOSSLESS:
            raise
        # This decoder takes the oversized Huffman tables that some vendors write.
        values = _decode_and_examine(data[:end], header, imagecodecs.ljpeg_decode)
    return Frame(values, header.precision)


def _symbols_of_shortest_codes(segment: bytes) -> dict[int, int]:
    """Return, for each Huffman table in a segment, what its code of only zero bits stands for."""
    symbols = {}
    while len(segment) > 17:
        symbols[segment[0]] = segment[17]
        segment = segment[17 + sum(segment[1:17]) :]
    return symbols


def _unit(process: int, sampling: bytes) -> Shape:
    height = width = 1 if process == _LOSSLESS else _BLOCK
    if len(sampling) > 1:
        width *= max(factors >> 4 for factors in sampling)
        height *= max(factors & 15 for factors in sampling)
    return height, width


def _decode_if_plainly_sound(data: bytes, header: JpegHeader, decode: Decode) -> NDArray[Any] | None:
    """Decode a usual stream once, with some more rows than it has, in which to see where its data ended."""
    if not header.has_one_scan or header.restarts is not None:
        return None
    if header.process == _LOSSLESS and header.components > 1:
        return None
    rows, grey = header.shape[0], 1 << (header.precision - 1)
    height, width = header.unit
    taller = bytearray(data)
    struct.pack_into(">H", taller, header.rows_offset, rows + 2 * height)
    values = decode(taller)  # type: ignore[arg-type]
    if header.process == _LOSSLESS:
        # The row in which the data ends is finished from zero bits, which give equal steps. Then comes grey.
        last, filling = values[rows], values[rows + 1]
        steps = np.diff(last[_BLOCK:]) & (2 * grey - 1)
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
    if header.process not in (_BASELINE, _EXTENDED, _PROGRESSIVE, _LOSSLESS):
        return values  # arithmetic coding may leave its last zeros out
    start, scan = data[: header.scan_offset], data[header.scan_offset :]

    def decodes_alike(other_scan: bytes) -> bool:
        return np.array_equal(decode(start + other_scan + END_OF_IMAGE), values)

    if header.restarts and len(_RESTART_MARKER.findall(scan)) < header.restarts:
        raise cut_short()
    if not decodes_alike(_END_OF_CODED_DATA.sub(lambda marker: _NOISE[:4] + marker[0], scan) + _NOISE):
        raise cut_short()
    shortened = scan[:-_SPARE_BYTES].rstrip(b"\xff")
    if header.has_one_scan and all(decodes_alike(shortened + noise) for noise in (_NOISE, _NOISE[::-1])):
        unpadded = data.rstrip(b"\0")
        if len(data) - len(unpadded) < _SPARE_BYTES:
            raise damaged()
        return _decode_and_examine(data[: len(unpadded) + 2], header, decode)  # the spare bytes may be mere padding
    return values
