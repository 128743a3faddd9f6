"""Decodes a large lossless JPEG on two cores, although its scan has no mark at which a second decoder could begin.

With the usual predictor (selection value 1), a scan is a list of Huffman codes for each pixel's difference from its
left neighbour, or in the first column from the pixel above. A decoder that starts at any byte falls into step with the
codes after a few of them. It then has the right differences, in rows that begin at the wrong pixel.

So the halves are decoded with an overlap, a row from the end of the first is looked for in the second, and the second
is moved into place. Whatever does not fit exactly is left to the ordinary decoder, which also names any damage.
"""

import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.imaging.frames import Shape
from cxr_daemon.imaging.jpeg_header import END_OF_IMAGE, LOSSLESS, NOISE, JpegHeader

Values = NDArray[Any]

PIXEL_COUNTS = range(2_000_000, 25_000_000)
"""A smaller picture gains too little, and a larger one would need too much memory for its halves."""

_OVERLAP = 16
"""The bytes that both halves decode, for each column. A code with its extra bits has from 1 to 32 bits."""
_PROOF = 6
"""How many of the differences that are decoded from noise after the scan must be where they are expected."""


def decode_in_halves(data: bytes, header: JpegHeader, end: int) -> Values | None:
    """Return the picture if its scan holds exactly its pixels, and else None. `end` is where the end marker is."""
    rows, columns = header.shape
    if not (header.process == LOSSLESS and header.has_usual_predictor and rows * columns in PIXEL_COUNTS):
        return None
    if header.components != 1 or header.restarts is not None or 8 * (end - header.scan_offset) < rows * columns:
        return None
    while data[end - 1] == 0xFF:  # A marker may have fill bytes before it.
        end -= 1
    opening, scan = data[: header.scan_offset], memoryview(data)[header.scan_offset : end]

    def decode(shape: Shape, *pieces: bytes | memoryview) -> Values:
        resized = bytearray(opening)
        struct.pack_into(">HH", resized, header.rows_offset, *shape)
        return imagecodecs.jpeg8_decode(b"".join([resized, *pieces, END_OF_IMAGE]))

    middle, room = len(scan) // 2, (2 * rows // 3, columns)
    if scan[middle - 1] == 0xFF:  # The zero that is stuffed after it is no data.
        middle += 1
    try:
        with ThreadPoolExecutor(1) as thread:
            decoding = thread.submit(decode, room, scan[middle:], NOISE)
            first, second = decode(room, scan[: middle + _OVERLAP * columns]), decoding.result()
    except imagecodecs.Jpeg8Error:
        return None

    # After its data a decoder finishes the row from zero bits, and then gives mid-grey.
    grey = 1 << (header.precision - 1)
    sound_rows = np.flatnonzero(first[:, 0] != grey).max(initial=0)
    if sound_rows < 2:
        return None
    start = _place_after(first[sound_rows - 2 : sound_rows], second)
    if start is None or start % columns == 0:
        return None
    if not _noise_begins_at(start + (rows - sound_rows) * columns, second, grey, decode):
        return None
    picture = np.empty(header.shape, first.dtype)
    picture[:sound_rows] = first[:sound_rows]
    _move(second, start, picture[sound_rows - 1 :])
    return picture


def _differences(rows: Values) -> Values:
    """Recover the coded differences, in the order of the scan. The very first one is not known."""
    differences = np.diff(rows, axis=1, prepend=rows[:, :1])
    differences[1:, 0] = np.diff(rows[:, 0])
    return differences.ravel()


def _place_after(two_rows: Values, second: Values) -> int | None:
    """Find the lower of two rows in the overlap, and count the second half's pixels up to that row's end."""
    wanted = _differences(two_rows)[two_rows.shape[1] :].tobytes()
    overlap = _differences(second[: 8 * _OVERLAP + 2]).tobytes()
    found = overlap.find(wanted)
    if found < 0 or found % second.itemsize or overlap.find(wanted, found + 1) >= 0:
        return None
    return (found + len(wanted)) // second.itemsize


def _noise_begins_at(pixel: int, second: Values, grey: int, decode: Callable[[Shape, bytes], Values]) -> bool:
    """Tell whether the second half's pixels end just before this one, and the noise that was put after them begins.

    Between the two lie up to seven one-bits, which fill the scan's last byte.
    """
    row, column = divmod(pixel, second.shape[1])
    if row + 2 > len(second):
        return False
    found = _differences(second[row - 1 : row + 2])[second.shape[1] + column :][:_PROOF]
    for filling in range(8):
        bits = np.concatenate([np.ones(filling, np.uint8), np.unpackbits(np.frombuffer(NOISE, np.uint8))])
        pixels = decode((1, _PROOF), np.packbits(bits).tobytes().replace(b"\xff", b"\xff\0"))
        if np.array_equal(found, np.diff(pixels.ravel(), prepend=second.dtype.type(grey))):
            return len(set(found)) > 2
    return False


def _move(second: Values, start: int, picture: Values) -> None:
    """Fill the rows below a picture's first one from the second half's pixels, beginning with pixel number `start`.

    Each row is the end of one of the second half's rows and the beginning of the next. Each of these two pieces is
    off by a constant. The sums wrap around, as they do in the decoder.
    """
    above, below = picture[0], picture[1:]
    row, column = divmod(start, second.shape[1])
    upper, lower = second[row : row + len(below)], second[row + 1 : row + 1 + len(below)]
    split = second.shape[1] - column
    first_column = above[0] + np.cumsum(upper[:, column] - upper[:, column - 1], dtype=second.dtype)
    np.add(upper[:, column:], (first_column - upper[:, column])[:, None], out=below[:, :split])
    np.add(lower[:, :column], (below[:, split - 1] - upper[:, 0])[:, None], out=below[:, split:])
