"""A member's training samples: chests drawn by weight, some given disease, all varied in appearance."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import NORMAL, Picture
from cxr_daemon.inference.engine import as_input
from cxr_daemon.inference.pixels import SIDE, Array, Box, squeeze
from cxr_daemon.inference.views import frame, render
from cxr_daemon.labels.case import Case
from cxr_training.data.images import prepared
from cxr_training.errors import TrainingError
from cxr_training.loop import Batch
from cxr_training.recipes import MemberRecipe
from cxr_training.stored import Stored
from cxr_training.synthesis.appearance import as_published, jitter, vary
from cxr_training.synthesis.heart import resize_heart
from cxr_training.synthesis.opacities import paint_disease
from cxr_training.synthesis.pasting import align, paste
from cxr_training.tasks.targets import MASK_SIDE, Truth, cell_targets, one_sided_sources, truth_of, with_added_disease

CELL = 16
"""The pixels of a view that one cell of a map covers, across."""
_PASTEABLE = {FindingName.OPACITY, FindingName.NODULE_MASS, None}


class MemberSamples:
    def __init__(
        self, recipe: MemberRecipe, cases: Sequence[Case], classes: Sequence[str], pixel_check: Stored
    ) -> None:
        self._recipe = recipe
        self._cases = cases
        self._images = prepared(cases)
        self._lungs = pixel_check.lungs(self._images["pixels"])
        self._frames = [frame(recipe.view, lungs) for lungs in self._lungs]
        one_sided = one_sided_sources(cases)
        self._truths = [
            truth_of(case, Box(*shown), case.source in one_sided)
            for case, shown in zip(cases, self._images["box"].tolist(), strict=True)
        ]
        self._kinds = np.array([[case.label == name for name in classes[:-1]] for case in cases], np.float32)
        self._chances = _chances(cases, recipe)
        self._healthy = np.array([case.label == NORMAL for case in cases])
        self._donors = np.array([_can_donate(truth) for truth in self._truths]) & (self._chances > 0)

    def plain(self) -> tuple[Array, Array]:
        """Give every case's view as the daemon makes it, and the evidence for each of its maps."""
        views = [
            render(pixels, self._recipe.view, box, lungs)
            for pixels, box, lungs in zip(self._images["pixels"], self._frames, self._lungs, strict=True)
        ]
        return as_input(views), np.array([truth.evidence for truth in self._truths], np.float32)

    def batch(self, rng: Generator) -> Batch:
        chosen = rng.choice(len(self._cases), self._recipe.batch_size, p=self._chances)
        views, evidence, cells = zip(*(self._sample(index, rng) for index in chosen), strict=True)
        return as_input(views), (self._kinds[chosen], np.array(evidence, np.float32), np.stack(cells))

    def _sample(self, index: int, rng: Generator) -> tuple[Array, Array, Array]:
        view = self._recipe.view
        pixels, truth = self._subject(index, rng)
        if self._images["native"][index] > SIDE and rng.random() < self._softening(index):
            pixels = as_published(pixels, rng)
        box, degrees = jitter(self._frames[index], rng, 0.12), rng.normal(0, 5)
        shown = render(vary(pixels, rng), view, box, self._lungs[index], degrees)
        cells = cell_targets(truth, box, degrees, view.size // CELL)
        if rng.random() < 0.5:
            shown, cells = shown[:, ::-1], cells[:, ::-1]
        return shown, np.array(truth.evidence), cells

    def _softening(self, index: int) -> float:
        """Public healthy chests are mostly small files. Softening more of the ill ones keeps sharpness from telling."""
        return 0.1 if self._healthy[index] else 0.8

    def _subject(self, index: int, rng: Generator) -> tuple[Picture, Truth]:
        pixels, truth = self._images["pixels"][index], self._truths[index]
        if not self._healthy[index]:
            return pixels, truth
        if rng.random() < self._recipe.opacities:
            pixels, finding, extent = paint_disease(pixels, self._lungs[index], rng)
            return pixels, with_added_disease(truth, {finding: squeeze(extent, MASK_SIDE)})
        if rng.random() < self._recipe.hearts:
            if rng.random() < 0.5:  # a warp that leaves the chest healthy, so that warping alone tells nothing
                return resize_heart(pixels, self._lungs[index], rng.uniform(0.82, 1.03))[0], truth
            pixels, extent = resize_heart(pixels, self._lungs[index], rng.uniform(1.38, 1.7))
            return pixels, with_added_disease(truth, {FindingName.CARDIOMEGALY: squeeze(extent, MASK_SIDE)})
        if self._donors.any() and rng.random() < self._recipe.pasting:
            return self._pasted(index, rng)
        return pixels, truth

    def _pasted(self, host: int, rng: Generator) -> tuple[Picture, Truth]:
        """Paste a donor's lesions. Two times in five, paste healthy lung in their shape, so that seams tell nothing."""
        donor = self._draw(self._donors, rng)
        masks = {name: self._aligned(mask, donor, host) for name, mask in self._truths[donor].masks.items()}
        area = np.max(list(masks.values()), axis=0)
        in_lungs = area * cv2.resize(self._lungs[host], area.shape)
        if rng.random() < 0.4 or in_lungs.sum() < 0.4 * area.sum():
            pixels, healthy = self._healthy_lung(donor, host, area, rng)
            area, truth = area * healthy, self._truths[host]
        else:
            pixels, truth = self._graft(donor, host, rng), with_added_disease(self._truths[host], masks)
        return paste(self._images["pixels"][host], pixels, area, self._lungs[host]), truth

    def _healthy_lung(self, donor: int, host: int, lesions: Array, rng: Generator) -> tuple[Picture, Array]:
        """Give pixels to paste, and where they show healthy lung.

        Most often they are the donor's own other lung, or else the look of the donors' sources would tell.
        """
        diseased = cv2.dilate(self._mirrored(lesions, host), np.ones((7, 7)))
        use_other_lung = rng.random() < 0.75 and (lesions * diseased).sum() < 0.3 * lesions.sum()
        if not use_other_lung:
            donor = self._draw(self._healthy, rng)
        pixels = self._graft(donor, host, rng)
        lungs = cv2.erode(self._aligned(cv2.resize(self._lungs[donor], lesions.shape), donor, host), np.ones((5, 5)))
        if use_other_lung:
            return self._mirrored(pixels, host), self._mirrored(lungs, host) * (1 - diseased)
        return pixels, lungs

    def _graft(self, donor: int, host: int, rng: Generator) -> Picture:
        pixels = self._aligned(self._images["pixels"][donor], donor, host)
        if self._images["native"][host] <= SIDE < self._images["native"][donor]:
            return as_published(pixels, rng)
        return pixels

    def _mirrored(self, square: Array, host: int) -> Array:
        """Mirror a square about the middle of the host's lungs."""
        box = self._frames[host]
        return align(cv2.flip(square, 1), box._replace(left=1 - box.left - box.width), box)

    def _aligned(self, square: Array, donor: int, host: int) -> Array:
        return align(square, self._frames[donor], self._frames[host])

    def _draw(self, among: Array, rng: Generator) -> int:
        chances = self._chances * among
        return int(rng.choice(len(chances), p=chances / chances.sum()))


def _can_donate(truth: Truth) -> bool:
    """Tell whether a chest's disease is all boxed, lies in the lung, and leaves enough healthy lung to match with."""
    if not (truth.masks and truth.fully_boxed and set(truth.masks) <= _PASTEABLE):
        return False
    return sum(mask.mean() for mask in truth.masks.values()) < 0.15


def _chances(cases: Sequence[Case], recipe: MemberRecipe) -> Array:
    """Say how often each case is drawn."""
    weights = np.ones(len(cases))
    for index, case in enumerate(cases):
        weights[index] = recipe.source_weights.get(case.source, 1)
        for label in (case.label, *(name for name, present in case.findings.items() if present)):
            weights[index] *= recipe.label_weights.get(label, 1)
    if not weights.any():
        raise TrainingError("source_weights and label_weights leave no image to train on")
    return weights / weights.sum()
