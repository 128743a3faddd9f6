"""The pixel check's training samples: chests framed in many ways, and every kind of picture that it must refuse."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.inference.engine import as_input
from cxr_daemon.inference.manifest import CHECK_CLASSES, View
from cxr_daemon.inference.pixels import SIDE, WHOLE, Array, squeeze
from cxr_daemon.inference.views import cut, render
from cxr_daemon.labels.case import NOT_FRONTAL, Case
from cxr_training.data.images import prepared, prepared_mask
from cxr_training.data.labels import require_both
from cxr_training.loop import Batch
from cxr_training.stored import Stored
from cxr_training.synthesis.appearance import vary
from cxr_training.synthesis.framing import in_surround, partial_field, under_heat_map, whole_field
from cxr_training.synthesis.not_chests import make_not_chest
from cxr_training.synthesis.opacities import white_out

_SHARES = {
    "frontal_chest": 0.27,
    "mirrored": 0.2,
    "rotated": 0.06,
    "negative": 0.06,
    "not_frontal_chest": 0.21,
    "partial_chest": 0.15,
    "overlay": 0.05,
}
_UPRIGHT = ("frontal_chest", "mirrored")
_NOT_TAUGHT = -1.0
"""Fills a target mask that is not to be learned from."""


class PixelCheckSamples:
    """Chests without a lung_mask take the map of an earlier pixel check for one."""

    def __init__(self, view: View, cases: Sequence[Case], split: str, earlier: Stored) -> None:
        chests = require_both(cases, split)
        others = [case for case in cases if case.split == split and case.label == NOT_FRONTAL]
        self._view = view
        self._chests = prepared(chests)["pixels"]
        self._others = prepared(others)["pixels"]
        self._maps = earlier.lungs(self._chests)
        self._masks = {index: prepared_mask(case) for index, case in enumerate(chests) if case.lung_mask}
        weights = np.array([1.0 if case.label == NORMAL else 1.5 for case in chests])
        self._chances = weights / weights.sum()

    def batch(self, rng: Generator, size: int) -> Batch:
        kinds = rng.choice(list(_SHARES), size, p=list(_SHARES.values())).tolist()
        chosen = rng.choice(len(self._chests), size, p=self._chances)
        samples = [self._sample(kind, index, rng) for kind, index in zip(kinds, chosen, strict=True)]
        views, masks = zip(*samples, strict=True)
        return as_input(views), (np.array([CHECK_CLASSES.index(kind) for kind in kinds]), as_input(masks))

    def _sample(self, kind: str, index: int, rng: Generator) -> tuple[Array, Array]:
        pixels, lungs = self._subject(kind, index, rng)
        if kind == "mirrored" or (kind != "frontal_chest" and rng.random() < 0.3):
            pixels, lungs = pixels[:, ::-1].copy(), lungs[:, ::-1].copy()
        box = partial_field(lungs, rng) if kind == "partial_chest" else whole_field(lungs, rng)
        degrees = float(np.clip(rng.normal(0, 3 if kind == "partial_chest" else 7), -25, 25))
        if kind == "rotated":
            degrees += rng.uniform(80, 280) if rng.random() < 0.2 else 90 * rng.integers(1, 4)
        pixels, lungs = cut(pixels, box, SIDE, degrees), cut(lungs, box, SIDE, degrees)
        if kind == "negative":
            pixels = 255 - pixels
        if rng.random() < 0.2:
            pixels, lungs = in_surround(pixels, lungs, rng)
        if kind not in (*_UPRIGHT, "partial_chest"):
            lungs = np.full_like(lungs, _NOT_TAUGHT)
        return render(vary(pixels, rng), self._view, WHOLE), squeeze(lungs, self._view.size // 4)

    def _subject(self, kind: str, index: int, rng: Generator) -> tuple[Array, Array]:
        if kind in _UPRIGHT and self._masks and rng.random() < 0.12:
            index = int(rng.choice(list(self._masks)))
        pixels = self._chests[index]
        lungs = self._masks[index] if index in self._masks else cv2.resize(self._maps[index], (SIDE, SIDE))
        if kind == "not_frontal_chest":
            other = self._others[rng.integers(len(self._others))] if len(self._others) else None
            return make_not_chest(pixels, other, rng), np.ones_like(lungs)
        if kind == "overlay":
            return under_heat_map(pixels, rng), lungs
        if kind in _UPRIGHT and rng.random() < 0.06:
            return white_out(pixels, lungs, rng), lungs
        return pixels, lungs
