"""The same chest as another device, window or archive would show it."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import SIDE, Array, Box, squeeze
from cxr_training.synthesis.fields import field, grey

_MARKERS = ("R", "L", "AP", "PA", "PORTABLE", "SUPINE", "ERECT", "D", "L 12")


def vary(pixels: Picture, rng: Generator) -> Picture:
    """Apply a random choice of the changes in this module."""
    steps = (
        (0.6, restyle),
        (0.25, local_contrast),
        (0.35, sharpen),
        (0.5, window),
        (0.25, mark),
        (0.12, lose_resolution),
        (0.25, add_noise),
        (0.15, compress),
    )
    for chance, step in steps:
        if rng.random() < chance:
            pixels = step(pixels, rng)
    return pixels


def as_published(pixels: Picture, rng: Generator) -> Picture:
    """Soften and compress a sharp picture, as the sources that are published at this size were."""
    if rng.random() < 0.5:
        pixels = np.asarray(cv2.resize(squeeze(pixels, 299), (SIDE, SIDE)))
    return jpeg(pixels, int(rng.integers(80, 96)))


def jitter(box: Box, rng: Generator, amount: float) -> Box:
    """Scale, squeeze and shift a crop by up to about `amount` of its size."""
    width, height = np.exp(rng.uniform(-amount, amount) + rng.uniform(-amount, amount, 2) / 2)
    left, top = (1 - np.array([width, height])) / 2 + rng.uniform(-amount, amount, 2) / 2
    return box.part(Box(left, top, width, height))


def restyle(pixels: Picture, rng: Generator) -> Picture:
    """Give each octave of detail its own gain, as vendors' multi-scale processing does, and shade unevenly."""
    levels: list[Array] = [pixels.astype(np.float32)]
    for _ in range(5):
        levels.append(cv2.pyrDown(levels[-1]))
    gains = np.exp(np.linspace(rng.normal(0.15, 0.35), rng.normal(0.1, 0.2), 5) + rng.normal(0, 0.1, 5))
    rebuilt = levels[-1]
    for level in reversed(range(5)):
        gain = float(gains[level])
        rebuilt = cv2.pyrUp(rebuilt - gain * levels[level + 1]) + gain * levels[level]
    low, high = min(rebuilt[::4, ::4].min() / 2, 0), max((rebuilt[::4, ::4].max() + 255) / 2, 255)
    return grey((rebuilt + field(rng, 2) * rng.uniform(0, 8) - low) * (255 / (high - low)))


def local_contrast(pixels: Picture, rng: Generator) -> Picture:
    return np.asarray(cv2.createCLAHE(rng.uniform(0.5, 3), (int(rng.integers(2, 9)),) * 2).apply(pixels))


def sharpen(pixels: Picture, rng: Generator) -> Picture:
    amount = rng.uniform(0.3, 1.5)
    return np.asarray(
        cv2.addWeighted(pixels, 1 + amount, cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.8)), -amount, 0)
    )


def window(pixels: Picture, rng: Generator) -> Picture:
    levels = np.clip((np.arange(256) - rng.uniform(-40, 35)) / rng.uniform(200, 300), 0, 1)
    return np.asarray(cv2.LUT(pixels, grey(255 * levels ** np.exp(rng.uniform(-0.5, 0.5)))))


def mark(pixels: Picture, rng: Generator) -> Picture:
    across = rng.choice([0.01, 0.73]) + rng.uniform(0, 0.16)
    down = rng.choice([0.06, 0.06, 0.85]) + rng.uniform(0, 0.13)
    corner = (int(across * SIDE), int(down * SIDE))
    text = str(rng.choice(_MARKERS))
    scale = rng.uniform(0.3, 0.9)
    level = int(rng.choice([255, 255, 0]))
    return np.asarray(
        cv2.putText(pixels.copy(), text, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, [level], int(rng.integers(1, 3)))
    )


def lose_resolution(pixels: Picture, rng: Generator) -> Picture:
    return squeeze(squeeze(pixels, int(rng.integers(140, SIDE))))


def add_noise(pixels: Picture, rng: Generator) -> Picture:
    return grey(pixels + rng.standard_normal(pixels.shape, np.float32) * rng.uniform(1, 5))


def compress(pixels: Picture, rng: Generator) -> Picture:
    return jpeg(pixels, int(rng.integers(45, 95)))


def jpeg(pixels: Picture, quality: int) -> Picture:
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
