"""Painted disease: the same source, framing and patient as a healthy chest, so that only the lungs tell them apart."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import SIDE, Array
from cxr_training.synthesis.fields import ellipse, field, grey


def paint_disease(pixels: Picture, lungs: Array, rng: Generator) -> tuple[Picture, FindingName, Array]:
    """Paint patchy consolidation, ground glass, round masses or an effusion. Return the finding and its extent too."""
    kinds = (
        (_patches, FindingName.OPACITY),
        (_ground_glass, FindingName.OPACITY),
        (_masses, FindingName.NODULE_MASS),
        (_effusion, FindingName.EFFUSION),
    )
    paint, finding = kinds[rng.choice(len(kinds), p=(0.25, 0.25, 0.35, 0.15))]
    density = paint(cv2.resize(lungs, (SIDE, SIDE)), rng)
    return _fill(pixels, density), finding, (density > 0.35 * density.max()).astype(np.float32)


def white_out(pixels: Picture, lungs: Array, rng: Generator) -> Picture:
    """One lung or both, opaque from the base upwards."""
    lungs = cv2.blur(cv2.dilate(cv2.resize(lungs, (SIDE, SIDE)), np.ones((7, 7))), (9, 9))
    middle = np.average(np.arange(SIDE), weights=lungs.sum(axis=0) + 1e-6)
    side = np.clip((np.arange(SIDE) - middle) * rng.choice([-0.1, 0.1]) + 0.5, rng.choice([0, 0, 0.7]), 1)
    height = np.clip((np.arange(SIDE) - rng.uniform(-80, 110)) / 40, 0, 1)
    return _fill(pixels, lungs * np.outer(height, side) * rng.uniform(0.6, 0.95))


def _fill(pixels: Picture, density: Array) -> Picture:
    soft_tissue = float(np.quantile(pixels[::4, ::4], 0.85))
    return grey(pixels + np.maximum(soft_tissue - pixels.astype(np.float32), 0) * np.clip(density, 0, 0.95))


def _points(lungs: Array, count: int, rng: Generator) -> Array:
    inside = np.argwhere(lungs[::4, ::4] >= 0.8 * lungs[::4, ::4].max())
    return 4.0 * rng.choice(inside, count)[:, ::-1]


def _patches(lungs: Array, rng: Generator) -> Array:
    points = _points(lungs, int(rng.integers(1, 5)), rng)
    extent = np.max([ellipse(point, rng.uniform(14, 38, 2), rng.uniform(0, 180), 11) for point in points], axis=0)
    texture = (
        1 + 0.25 * field(rng, 14) + rng.uniform(0.05, 0.25) * field(rng, 36) + rng.uniform(0, 0.15) * field(rng, 80)
    )
    return cv2.blur(extent, (9, 9)) * texture * rng.uniform(0.3, 0.7) * lungs


def _ground_glass(lungs: Array, rng: Generator) -> Array:
    """Faint, mottled and streaked, mostly low and towards the chest wall, as viral pneumonia lies."""
    down, across = _coordinates(lungs)
    extent = np.clip(0.45 * field(rng, 6) + 0.3 * down + 0.5 * np.abs(across) - rng.uniform(0, 0.4), 0, 1)
    streaks = np.exp(-((field(rng, int(rng.integers(20, 50))) * 2) ** 2)) * rng.uniform(0, 0.6)
    texture = 1 + 0.35 * field(rng, 18) + rng.uniform(0.1, 0.35) * field(rng, 45) + streaks
    return extent * texture * rng.uniform(0.28, 0.55) * lungs


def _effusion(lungs: Array, rng: Generator) -> Array:
    """Fills the base of one lung or both, and rises towards the wall."""
    down, across = _coordinates(lungs)
    depth = (down + rng.uniform(0.1, 0.35) * across**2 - rng.uniform(0.7, 1.5)) / rng.uniform(0.15, 0.7)
    side = np.clip(across * rng.choice([-5, 5]) + 0.5, rng.choice([0, 0, 0.8]), 1)
    widened = cv2.blur(cv2.dilate(lungs, np.ones((9, 9))), (7, 7))
    return np.clip(depth, 0, 1) * side * widened * rng.uniform(0.7, 0.95)


def _coordinates(lungs: Array) -> tuple[Array, Array]:
    """A column of heights and a row of widths, in standard deviations from the lungs' centre."""

    def standardised(profile: Array) -> Array:
        offsets = np.arange(SIDE) - np.average(np.arange(SIDE), weights=profile)
        return (offsets / np.sqrt(np.average(offsets**2, weights=profile))).astype(np.float32)

    return standardised(lungs.sum(axis=1) + 1e-6)[:, None], standardised(lungs.sum(axis=0) + 1e-6)


def _masses(lungs: Array, rng: Generator) -> Array:
    count = int(rng.choice([1, 1, 1, 2, 3, 6, 10]))
    radii = rng.uniform(3.5, 12, (count, 1)) * rng.uniform(0.85, 1.15, (count, 2))
    spots = [
        ellipse(point, radius, softness=2) for point, radius in zip(_points(lungs, count, rng), radii, strict=True)
    ]
    return (1 - np.prod([1 - spot * rng.uniform(0.28, 0.6) for spot in spots], axis=0)) * lungs
