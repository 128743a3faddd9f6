"""The activation map: where the members' evidence of abnormality lies."""

from collections.abc import Iterable

import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.manifest import Network
from cxr_daemon.inference.pixels import Array, Box
from cxr_daemon.inference.scoring import log_odds, sigmoid
from cxr_daemon.inference.views import placed

SIDE = 64


def activation_map(members: Iterable[tuple[Network, Array, Box]]) -> Picture:
    """Add up the members' maps, each at its part of the picture, and scale the peak to 255."""
    heat = np.sum([placed(_evidence(member, maps), box, SIDE) for member, maps, box in members], axis=0)
    return (heat * (255 / max(heat.max(), 1e-6))).round().astype(np.uint8)


def _evidence(member: Network, maps: Array) -> Array:
    if member.findings is not None:
        return sigmoid(maps[..., 0])
    # These maps were never taught where disease is, so only what stands out from the median cell means anything.
    odds = log_odds(maps)
    return np.maximum(odds - np.median(odds), 0)
