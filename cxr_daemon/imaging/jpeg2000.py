"""Decodes JPEG 2000 and HTJ2K (ITU-T T.800), and refuses a stream with parts that are missing."""

import io
import math
import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Jpeg2KImagePlugin

from cxr_daemon.imaging.frames import Frame, Shape, cut_short, damaged, require_size

_START_OF_CODESTREAM = b"\xff\x4f\xff\x51"
_CODING_STYLE, _START_OF_TILE_PART, _END_OF_CODESTREAM = b"\xff\x52", b"\xff\x90", b"\xff\xd9"
_SIGNED, _OWN_PRECINCTS, _RAW_OR_HIGH_THROUGHPUT = 0x80, 0x01, 0x41
_HOLE = bytes(512)


def decode_jpeg2000(frame: bytes, shape: Shape, halvings: int) -> Frame:
    """Decode a frame, skipping up to `halvings` of the finest wavelet levels, which hold most of the work."""
    stream = frame[frame.index(_START_OF_CODESTREAM) :]
    right, bottom, left, top, tile_width, tile_height, tile_left, tile_top, components, depth = struct.unpack_from(
        ">8IHB", stream, 8
    )
    require_size((bottom - top, right - left), components, shape)
    _require_whole(stream, math.ceil((right - tile_left) / tile_width) * math.ceil((bottom - tile_top) / tile_height))
    precision = (depth & ~_SIGNED) + 1
    if halvings and components == 1 and precision <= 16 and not (depth & _SIGNED or left or top):
        try:
            return Frame(_decode_reduced(stream, halvings, precision), precision)
        except OSError:
            pass  # it has fewer levels than that, or damage that the full decode will name
    return Frame(imagecodecs.jpeg2k_decode(stream), precision)


def _decode_reduced(stream: bytes, halvings: int, precision: int) -> NDArray[Any]:
    image = Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(stream))
    # Pillow rounds the reduced size to the nearest where the codec rounds up, so give it a size that divides.
    step = 1 << halvings
    image._size = (image.width + -image.width % step, image.height + -image.height % step)
    image.reduce = halvings
    values = np.asarray(image)
    return values >> (8 * values.itemsize - precision)


def _require_whole(stream: bytes, tile_count: int) -> None:
    """Check that every tile is there, at the length that it states. The decoder leaves an absent one flat."""
    offset, zeros_are_a_hole = 2, False
    while stream[offset : offset + 2] != _START_OF_TILE_PART:
        if offset + 4 > len(stream):
            raise cut_short()
        if stream[offset : offset + 2] == _CODING_STYLE:
            # The arithmetic coder writes no long run of zeros; raw bits and the empty packets of precincts can.
            style, block_style = stream[offset + 4], stream[offset + 12]
            zeros_are_a_hole = not (style & _OWN_PRECINCTS or block_style & _RAW_OR_HIGH_THROUGHPUT)
        offset += 2 + int.from_bytes(stream[offset + 2 : offset + 4])
    start, tiles = offset, set()
    while stream[offset : offset + 2] == _START_OF_TILE_PART:
        tile, length = struct.unpack_from(">HI", stream, offset + 4)
        tiles.add(tile)
        if length == 0:  # the last part may run up to the end marker
            length = max(stream.rfind(_END_OF_CODESTREAM) - offset, 0) or len(stream)
        offset += length
    if offset > len(stream) or len(tiles) < tile_count:
        raise cut_short()
    if zeros_are_a_hole and stream.find(_HOLE, start, offset) >= 0:
        raise damaged()
