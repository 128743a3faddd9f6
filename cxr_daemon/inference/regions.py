"""From the map of one finding to its regions, with their sides and zones."""

from dataclasses import dataclass

import cv2
import numpy as np

from cxr_daemon.domain.findings import Region, Side, Zone
from cxr_daemon.inference.pixels import Array, Box

GRID = 96
"""The side of the maps that regions are found in."""

_MOST_REGIONS = 4
_EDGE = 0.45
"""A region reaches as far as the map stays above this share of its own peak."""
_WEAKEST = 0.55
"""A further region needs this share of the strongest one's peak."""


@dataclass(frozen=True)
class Anatomy:
    """How the maps lie on the picture and on the patient."""

    shown: Box
    """The part of the picture that the maps cover."""
    lungs: Box
    """The box around both lungs, in shares of the maps."""
    side_at_left: Side | None


def lung_regions(heat: Array, anatomy: Anatomy) -> tuple[Region, ...]:
    """Find the regions of a finding that lies in a lung, strongest first. None of them crosses the midline."""
    midline = round((anatomy.lungs.left + anatomy.lungs.width / 2) * GRID)
    remaining, weakest = heat.copy(), _WEAKEST * heat.max()
    regions: list[Region] = []
    while len(regions) < _MOST_REGIONS and remaining.max() >= weakest:
        row, column = _peak(remaining)
        at_left = column < midline
        half = heat.copy()
        half[:, slice(midline, None) if at_left else slice(midline)] = -1
        area = _area(half, row, column)
        if (remaining[area] >= 0).all():  # otherwise this peak is only the slope of a stronger region
            side = _side(at_left, anatomy.side_at_left)
            regions.append(_region(area, row, column, anatomy.shown, side, _zone(row, anatomy.lungs)))
        remaining[area] = -1
    return tuple(regions)


def central_region(heat: Array, anatomy: Anatomy) -> tuple[Region, ...]:
    """Find the one region of a finding that has no side, such as an enlarged heart."""
    row, column = _peak(heat)
    return (_region(_area(heat, row, column), row, column, anatomy.shown),)


def _peak(heat: Array) -> tuple[int, int]:
    return divmod(int(heat.argmax()), GRID)


def _area(heat: Array, row: int, column: int) -> Array:
    _, labels = cv2.connectedComponents((heat >= _EDGE * heat[row, column]).astype(np.uint8))
    return labels == labels[row, column]


def _region(
    area: Array, row: int, column: int, shown: Box, side: Side | None = None, zone: Zone | None = None
) -> Region:
    box = shown.part(Box(*(value / GRID for value in cv2.boundingRect(area.astype(np.uint8)))))
    peak = shown.part(Box((column + 0.5) / GRID, (row + 0.5) / GRID, 0, 0))
    return Region(
        box=(round(box.left, 4), round(box.top, 4), round(box.left + box.width, 4), round(box.top + box.height, 4)),
        peak=(round(peak.left, 4), round(peak.top, 4)),
        side=side,
        zone=zone,
    )


def _side(at_left: bool, side_at_left: Side | None) -> Side | None:
    if side_at_left is None or at_left:
        return side_at_left
    return Side.LEFT if side_at_left == Side.RIGHT else Side.RIGHT


def _zone(row: int, lungs: Box) -> Zone:
    depth = ((row + 0.5) / GRID - lungs.top) / lungs.height
    if depth < 1 / 3:
        return Zone.UPPER
    if depth < 2 / 3:
        return Zone.MIDDLE
    return Zone.LOWER
