"""A chest that is cut off, that lies small in a surround, or that is under another product's heat map."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import SIDE, WHOLE, Array, Box
from cxr_daemon.inference.views import cut, lung_box
from cxr_training.synthesis.appearance import jitter
from cxr_training.synthesis.fields import ellipse, field, grey
from cxr_training.synthesis.not_chests import shapes, texture

_WHOLE_LUNGS = 0.93
"""A field that shows this share of the lungs is taught as a whole chest."""
_PART_OF_LUNGS = (0.25, 0.84)
_COLOUR_MAPS = (cv2.COLORMAP_JET, cv2.COLORMAP_JET, cv2.COLORMAP_TURBO, cv2.COLORMAP_RAINBOW, cv2.COLORMAP_HSV)


def whole_field(lungs: Array, rng: Generator) -> Box:
    """Choose a field as radiographers do: wide or tight, and at times clipping an apex or an angle."""
    start = lung_box(lungs).grown(rng.uniform(1.1, 1.6)) if rng.random() < 0.3 else WHOLE
    box = jitter(start, rng, 0.18)
    return box if _shown_share(lungs, box) >= _WHOLE_LUNGS else WHOLE


def partial_field(lungs: Array, rng: Generator) -> Box:
    """Choose a field that loses much of the lungs: most often their bases or apices, or else one side."""
    kept = rng.uniform(*_PART_OF_LUNGS)
    vertical = rng.random() < 0.75
    profile = np.concatenate([[0], np.cumsum((lungs > 0.5).sum(axis=int(vertical)) + 1e-6)])
    places = np.linspace(0, 1, len(profile))
    if rng.random() < 0.55:
        start, end = rng.uniform(0, 0.05), float(np.interp(kept, profile / profile[-1], places))
    else:
        start, end = float(np.interp(1 - kept, profile / profile[-1], places)), rng.uniform(0.92, 1)
    before, after = rng.uniform(0, 0.08, 2)
    if vertical:
        return Box(before, start, 1 - before - after, end - start)
    return Box(start, before, end - start, 1 - before - after)


def in_surround(pixels: Picture, lungs: Array, rng: Generator) -> tuple[Picture, Array]:
    """Shrink a picture onto a plate, into scatter or into a viewer's window. Return its lungs there too."""
    width, height = np.clip(rng.uniform(0.28, 0.9) * np.exp(rng.uniform(-0.3, 0.3, 2)), 0.22, 1)
    place = Box(rng.beta(2, 2) * (1 - width), rng.beta(2, 2) * (1 - height), width, height)
    outside = WHOLE.within(place)
    window = ellipse(np.full(2, SIDE / 2), np.full(2, SIDE * rng.choice([0.56, 1, 1, 1])))
    window = cut(np.pad(window[2:-2, 2:-2], 2), outside, SIDE)
    window = cv2.blur(window, (int(rng.choice([1, 1, 3, 9])),) * 2)
    small = cut(cv2.GaussianBlur(pixels, (0, 0), 0.35 / min(width, height)), outside, SIDE)
    return grey(small * window + _surround(rng) * (1 - window)), cut(lungs, outside, SIDE) * (window > 0.5)


def under_heat_map(pixels: Picture, rng: Generator) -> Picture:
    """Blend a rainbow heat map into a chest, and turn the result to grey, as a grey export of it would."""
    spots = [
        ellipse(rng.uniform(50, 174, 2), rng.uniform(12, 45, 2), rng.uniform(0, 180), 14) * rng.uniform(0.6, 1)
        for _ in range(rng.integers(1, 4))
    ]
    heat = cv2.blur(np.max(spots, axis=0) + np.abs(field(rng, 7)) * rng.uniform(0, 0.2), (15, 15))
    colours = cv2.applyColorMap(grey(255 * heat / heat.max()), int(rng.choice(_COLOUR_MAPS)))
    opacity = rng.uniform(0.33, 0.6) * (heat / heat.max() > rng.choice([-1, -1, 0.25]))
    return grey(pixels * (1 - opacity) + cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY) * opacity)


def _surround(rng: Generator) -> Array:
    kind = rng.random()
    if kind < 0.2:
        return np.full((SIDE, SIDE), rng.choice([0, 20, 255]))
    if kind < 0.65:
        scatter = field(rng, int(rng.integers(2, 6))) * rng.uniform(3, 35) + texture(rng) * rng.uniform(0, 10)
        return rng.uniform(20, 255) + scatter
    return shapes(rng) * rng.choice([0.4, 1])


def _shown_share(lungs: Array, box: Box) -> float:
    edges = np.array([box.top, box.top + box.height, box.left, box.left + box.width])
    top, bottom, left, right = np.rint(np.clip(edges, 0, 1) * len(lungs)).astype(int)
    return float(lungs[top:bottom, left:right].sum() / (lungs.sum() + 1e-6))
