"""The limits on a picture's size, and the fingerprint by which a picture is recognised when it comes again."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.verdict import Picture

MIN_SIDE = 128
"""A picture with a shorter side than this is not analysed."""

MAX_PIXELS = 50_000_000
"""The default for `limits.max_pixels`."""

SKETCH_SIDE = 32

_FORMAT_0001_SIDE = 16
_LEAST_LIKENESS = 0.93

Cells = NDArray[np.float32]


@dataclass(frozen=True)
class Fingerprint:
    """Identifies an image by its stored pixels, so that no change to its header alters it."""

    digest: str
    """Equal for the same pixels in any lossless transfer syntax, and fit for an index.

    A lossy copy, or JPEG 2000 in several tiles, has another digest. Blank images of one size can share theirs.
    """
    sketch: bytes
    """The mean stored value in each of 32 x 32 cells, for `alike`, which also recognises a lossy copy."""


@dataclass(frozen=True)
class DecodedImage:
    """What a decoder makes of a file."""

    picture: Picture
    fingerprint: Fingerprint


def alike(first: bytes | None, second: bytes | None) -> bool:
    """Tell whether two sketches show the same picture. Two images without a picture count as the same.

    Either may also be a thumbprint from a store in format 0001: 16 x 16 cells of the picture after its window.
    """
    if first == second:
        return True
    if not first or not second:
        return False
    return _likeness(first, second) >= _LEAST_LIKENESS


def _likeness(first: bytes, second: bytes) -> float:
    """Correlate the steps between neighbouring cells, which tell chests apart better than the cells' levels do."""
    side = SKETCH_SIDE
    if _FORMAT_0001_SIDE**2 in (len(first), len(second)):
        side = _FORMAT_0001_SIDE
    steps = np.stack([_steps(_cells(sketch, side)) for sketch in (first, second)])
    steps = steps[:, np.isfinite(steps).all(axis=0)]
    if steps.shape[1] < side or not steps.any(axis=1).all():
        return 0
    # Large steps are capped softly, or a collimation edge that two films share would outweigh their anatomy.
    scale = np.percentile(np.abs(steps), 75, axis=1, keepdims=True) + 1e-3
    one, other = steps / (np.abs(steps) + scale)
    return abs(float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other))))  # MONOCHROME1 turns the sign


def _cells(sketch: bytes, side: int) -> Cells:
    """Unpack a sketch to a square of this side. A cell that an old thumbprint's window clipped is not a number."""
    if len(sketch) == _FORMAT_0001_SIDE**2:
        levels = np.frombuffer(sketch, np.uint8).reshape(side, side).astype(np.float32)
        levels[(levels < 8) | (levels > 247)] = np.nan
        return levels
    group = SKETCH_SIDE // side
    return np.frombuffer(sketch, "<u2").reshape(side, group, side, group).mean(axis=(1, 3), dtype=np.float32)


def _steps(cells: Cells) -> Cells:
    return np.concatenate([np.diff(cells, axis=0).ravel(), np.diff(cells, axis=1).ravel()])
