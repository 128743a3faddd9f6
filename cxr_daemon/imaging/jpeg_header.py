"""What a JPEG (ITU-T T.81) or JPEG-LS stream says of itself before its first scan."""

import math
import struct
from dataclasses import dataclass

from cxr_daemon.imaging.frames import Shape, cut_short

END_OF_IMAGE = b"\xff\xd9"

_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
BASELINE, EXTENDED, PROGRESSIVE, LOSSLESS, JPEG_LS = 0xC0, 0xC1, 0xC2, 0xC3, 0xF7
_START_OF_SCAN, _RESTART_INTERVAL, _HUFFMAN_TABLES = 0xDA, 0xDD, 0xC4
_FIRST_AC_TABLE = 0x10
BLOCK = 8
NOISE = bytes((151 * number + 90) % 251 for number in range(32))
"""Bytes to put after a scan, to see where its decoder stops reading. None of them begins a marker."""


@dataclass(frozen=True)
class JpegHeader:
    process: int
    precision: int
    shape: Shape
    components: int
    unit: Shape
    """The size of a minimum coded unit, in a scan that holds all components."""
    rows_offset: int
    scan_offset: int
    """Where the coded data begins."""
    restarts: int | None
    """How many restart markers the scan must hold, if it has any."""
    has_one_scan: bool
    has_usual_predictor: bool
    """Whether a lossless scan predicts each pixel by its left neighbour, with no point transform."""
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
    has_one_scan = process in (BASELINE, EXTENDED, LOSSLESS) and data[segments[_START_OF_SCAN]] == components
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
        has_usual_predictor=data[offset - 3 : offset] == b"\1\0\0",
        zeros_are_a_hole=process in (BASELINE, EXTENDED) and bool(shortest_codes.get(_FIRST_AC_TABLE)),
    )


def _symbols_of_shortest_codes(segment: bytes) -> dict[int, int]:
    """Return, for each Huffman table in a segment, what its code of only zero bits stands for."""
    symbols = {}
    while len(segment) > 17:
        symbols[segment[0]] = segment[17]
        segment = segment[17 + sum(segment[1:17]) :]
    return symbols


def _unit(process: int, sampling: bytes) -> Shape:
    height = width = 1 if process == LOSSLESS else BLOCK
    if len(sampling) > 1:
        width *= max(factors >> 4 for factors in sampling)
        height *= max(factors & 15 for factors in sampling)
    return height, width
