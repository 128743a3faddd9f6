"""Images that are not frontal chests. Real ones are few, and the check must refuse kinds that it never saw."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import SIDE, Array, Box, squeeze
from cxr_daemon.inference.views import cut
from cxr_training.synthesis.fields import COLUMNS, ROWS, ellipse, field, grey, stretched


def make_not_chest(chest: Picture, other: Picture | None, rng: Generator) -> Picture:
    """`other` is a real image that is not a frontal chest, if there is one."""
    choice = rng.random()
    if other is not None and choice < 0.45:
        image = _bent(other, rng) if choice < 0.15 else other
        image = _fragment(image, rng, 0.5, 1) if rng.random() < 0.4 else image
    elif choice < 0.72:
        image = (_corner, _abdomen, _scrambled, _tiled)[rng.choice(4, p=(0.3, 0.3, 0.3, 0.1))](chest, rng)
    else:
        image = (_noise, _bones, _slice, shapes)[rng.integers(4)](rng)
    image = np.rot90(image, int(rng.integers(4))) if rng.random() < 0.25 else image
    return np.ascontiguousarray(255 - image if rng.random() < 0.12 else image)


def _fragment(image: Picture, rng: Generator, least: float, most: float) -> Picture:
    width, height = rng.uniform(least, most, 2)
    return cut(image, Box(rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height), SIDE)


def _corner(chest: Picture, rng: Generator) -> Picture:
    """A shoulder, some ribs, a length of spine."""
    return _fragment(chest, rng, 0.2, 0.42)


def _abdomen(chest: Picture, rng: Generator) -> Picture:
    """The bottom of the film, stretched, with bubbles of gas."""
    height, margin = rng.uniform(0.15, 0.28), rng.uniform(0, 0.15)
    belly = cut(chest, Box(margin, 1 - height, 1 - 2 * margin, height), SIDE)
    gas = np.clip(field(rng, int(rng.integers(6, 18))) - 0.7, 0, 1) * rng.uniform(0, 0.4)
    return grey(belly * (1 - gas))


def _scrambled(chest: Picture, rng: Generator) -> Picture:
    """Real bone texture in the wrong shapes: a fragment mirrored like a pelvis or a jaw, or a chest wound up."""
    if rng.random() < 0.5:
        half = np.rot90(_bent(_corner(chest, rng), rng), int(rng.integers(4)))[:, ::2]
        return np.hstack([half, half[:, ::-1]])
    centre = rng.uniform(40, SIDE - 40, 2).tolist()
    wound = cv2.warpPolar(chest, (SIDE, SIDE), centre, rng.uniform(60, 120), cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS)
    return np.ascontiguousarray(np.rot90(wound, int(rng.integers(4))))


def _tiled(chest: Picture, rng: Generator) -> Picture:
    """Several chests side by side, as a viewer or a printed sheet shows them."""
    return squeeze(np.tile(np.pad(chest, int(rng.integers(12))), [(1, 2), (2, 1), (2, 2), (2, 3)][rng.integers(4)]))


def _bent(image: Array, rng: Generator) -> Picture:
    across, down = (grid + field(rng, 4) * rng.uniform(4, 16) for grid in (COLUMNS, ROWS))
    return np.asarray(cv2.remap(image, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT))


def texture(rng: Generator) -> Array:
    slope = rng.uniform(-0.5, 1.6)
    layers = np.sum([field(rng, cells) * cells**-slope for cells in (3, 8, 24, 72, SIDE)], axis=0)
    return layers / layers.std()


def _noise(rng: Generator) -> Picture:
    ramp = (ROWS * rng.normal() + COLUMNS * rng.normal()) * rng.choice([0, 0, 0.02, 1])
    return stretched(texture(rng) + ramp)


def _bones(rng: Generator) -> Picture:
    """Long bones or teeth, in soft tissue."""
    lean = rng.normal(0, 20)
    image = 0.8 * ellipse(rng.uniform(80, 144, 2), rng.uniform([30, 100], [120, 250]), lean, 10)
    for _ in range(rng.integers(1, 12)):
        centre, radii, degrees = rng.uniform(30, 194, 2), rng.uniform([5, 15], [24, 130]), lean + rng.normal(0, 12)
        image += rng.uniform(0.2, 0.7) * (
            ellipse(centre, radii, degrees, 1) - ellipse(centre, radii * 0.7, degrees, 3) / 2
        )
    return _bent(stretched(image + 0.05 * texture(rng)), rng)


def _slice(rng: Generator) -> Picture:
    """A skull or a CT slice: an oval with a bright rim, sometimes around two dark holes."""
    centre, radii = rng.uniform(104, 120, 2), rng.uniform([85, 65], [125, 120])
    image = ellipse(centre, radii) * (0.6 + 0.08 * texture(rng))
    image += rng.uniform(0, 0.4) * (ellipse(centre, radii * 0.9) - ellipse(centre, radii * 0.84))
    if rng.random() < 0.7:
        hole, depth = radii * rng.uniform([0.2, 0.3], [0.36, 0.7]), rng.uniform(0.6, 1)
        for side in (-0.42, 0.42):
            image *= 1 - depth * ellipse(centre + radii * [side, 0], hole)
        image += 0.4 * ellipse(centre + radii * [0, 0.55], np.full(2, 13.0))
    return _bent(stretched(image), rng) if rng.random() < 0.6 else stretched(image)


def shapes(rng: Generator) -> Picture:
    """Charts, scanned forms, vessels."""
    image = grey(rng.uniform(0, 255) + texture(rng) * rng.choice([0, 25]))
    for _ in range(rng.integers(2, 40)):
        start, end = rng.integers(0, SIDE, (2, 2)).tolist()
        level, kind = [int(rng.integers(256))], rng.integers(3)
        if kind == 0:
            cv2.rectangle(image, start, end, level, int(rng.choice([-1, 1])))
        elif kind == 1:
            cv2.line(image, start, end, level, int(rng.integers(1, 6)))
        else:
            cv2.putText(image, str(rng.integers(10**12)), start, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 1), level)
    return _bent(image, rng) if rng.random() < 0.4 else image
