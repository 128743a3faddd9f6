"""Changes to a chest picture: some must not change its outcome, and some must get it refused."""

from collections.abc import Callable

import cv2
import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.pixels import Array, squeeze
from cxr_training.synthesis.appearance import jpeg
from cxr_training.synthesis.fields import grey
from cxr_training.synthesis.framing import under_heat_map

Alteration = Callable[[Picture], Picture]


def _resized(picture: Picture, factor: float) -> Picture:
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(picture, None, fx=factor, fy=factor, interpolation=interpolation))


def _marked(picture: Picture) -> Picture:
    rows, columns = picture.shape
    corner = (columns // 30, rows // 10)
    return np.asarray(
        cv2.putText(picture.copy(), "R AP", corner, cv2.FONT_HERSHEY_SIMPLEX, rows / 400, [255], 1 + rows // 200)
    )


def _in_scatter(picture: Picture) -> Picture:
    rows, columns = picture.shape
    coarse = np.random.default_rng(int(picture.sum())).uniform(120, 230, (4, 4))
    plate = grey(cv2.resize(coarse, (2 * columns, 2 * rows), interpolation=cv2.INTER_CUBIC))
    plate[rows // 3 : rows // 3 + rows, columns // 2 : columns // 2 + columns] = picture
    return plate


def _noise(picture: Picture) -> Picture:
    return np.random.default_rng(int(picture.sum())).permutation(picture.ravel()).reshape(picture.shape)


HARMLESS: dict[str, Alteration] = {
    "window 15% narrower": lambda picture: grey((picture - 127.5) / 0.85 + 127.5),
    "window 30% wider": lambda picture: grey((picture - 127.5) / 1.3 + 127.5),
    "gamma 0.7": lambda picture: grey(255 * (picture / 255) ** 0.7),
    "gamma 1.4": lambda picture: grey(255 * (picture / 255) ** 1.4),
    "resolution x 0.75": lambda picture: _resized(picture, 0.75),
    "resolution x 2": lambda picture: _resized(picture, 2),
    "JPEG quality 75": lambda picture: jpeg(picture, 75),
    "corner marker": _marked,
    "black border": lambda picture: np.pad(picture, len(picture) // 8),
    "mirrored": lambda picture: np.ascontiguousarray(picture[:, ::-1]),
    "small, in scatter": _in_scatter,
}

SPOILING: dict[str, Alteration] = {
    "turned left": lambda picture: np.rot90(picture, 1),
    "upside down": lambda picture: np.rot90(picture, 2),
    "turned right": lambda picture: np.rot90(picture, 3),
    "negative": lambda picture: 255 - picture,
    "pixels shuffled": _noise,
    "upper half": lambda picture: _resized(picture, 2)[: len(picture)],
    "lower half": lambda picture: _resized(picture, 2)[len(picture) :],
    "one lung": lambda picture: _resized(picture, 2)[:, : picture.shape[1]],
    "heat map, in grey": lambda picture: under_heat_map(squeeze(picture), np.random.default_rng(int(picture.sum()))),
}


def black_out_lungs(pixels: Picture, lungs: Array) -> Picture:
    """Black out the rectangle around both lungs, so that not even their outline is left."""
    left, top, width, height = cv2.boundingRect((squeeze(lungs) > 0.5).astype(np.uint8))
    hidden = pixels.copy()
    hidden[top : top + height, left : left + width] = 0
    return hidden
