"""The fingerprint of an image's stored values.

JPEG 2000 is decoded only to a coarse wavelet level, so the digest cannot cover the pixels themselves. It covers a
strip of that coarse level, which the lossless wavelet (ITU-T T.800, annex F) gives exactly from any other syntax too.
"""

import hashlib
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.pictures import SKETCH_SIDE, Fingerprint

DIGEST_SIDE = 300
"""The digest is taken at the coarsest level that keeps this shorter side. Stored digests depend on it."""

_STRIP_ROWS = 8
_MARGIN = 2
"""The wavelet reaches this many coarse rows beyond the strip."""


def halvings_to(side: int, shape: tuple[int, ...]) -> int:
    """Count how often a picture can be halved before its shorter side falls below `side`."""
    return max((min(shape) // side).bit_length() - 1, 0)


def digest_of(values: NDArray[Any], shape: tuple[int, int], bits: int) -> str:
    """Hash a strip across the middle of an image of this full shape, of which `values` may be a coarser level."""
    level = halvings_to(DIGEST_SIDE, shape)
    remaining = max(level - round(np.log2(min(shape) / min(values.shape))), 0)
    first = (shape[0] >> level) // 2 - _MARGIN
    strip = values[first << remaining : (first + _STRIP_ROWS + 2 * _MARGIN) << remaining]
    strip = strip.astype(np.int32 if values.itemsize <= 2 else np.int64)
    for _ in range(remaining):
        strip = _low_pass(_low_pass(strip).T).T
    strip = strip[_MARGIN:-_MARGIN]
    if values.dtype.kind == "u":
        strip = strip.clip(0, (1 << bits) - 1)  # as the JPEG 2000 decoder does where the wavelet overshoots
    return hashlib.sha256(repr(shape).encode() + strip.astype("<i8").tobytes()).hexdigest()[:32]


def fingerprint(digest: str, reduced: NDArray[Any]) -> Fingerprint:
    """Join a digest with the sketch of the stored values, which may have been reduced in size."""
    cells = cv2.resize(reduced.astype(np.float32), (SKETCH_SIDE, SKETCH_SIDE), interpolation=cv2.INTER_AREA)
    levels = (cells - cells.min()) * (0xFFFF / max(float(np.ptp(cells)), 1))
    return Fingerprint(digest, levels.astype("<u2").tobytes())


def _low_pass(rows: NDArray[Any]) -> NDArray[Any]:
    """Halve the number of rows by the reversible 5/3 wavelet."""
    padded = np.concatenate([rows[2:0:-1], rows, rows[-2:-4:-1]])
    even = padded[::2]
    detail = padded[1::2][: len(even) - 1] - ((even[:-1] + even[1:]) >> 1)
    return even[1:-1] + ((detail[:-1] + detail[1:] + 2) >> 2)
