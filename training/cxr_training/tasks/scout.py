"""The scout: one small network that checks the pixels and finds the lungs."""

from collections.abc import Sequence

import cv2
import keras
import numpy as np
from keras import layers, ops
from numpy.random import Generator

from cxr_daemon.inference.engine import as_input
from cxr_daemon.inference.manifest import CHECK_CLASSES, NORMAL, View
from cxr_daemon.inference.pixels import SIDE, WHOLE, Array, Box, squeeze
from cxr_daemon.inference.views import cut, render
from cxr_daemon.labels.case import NOT_FRONTAL, Case
from cxr_training.data.images import prepared_mask, prepared_pixels
from cxr_training.data.labels import require_both
from cxr_training.errors import TrainingError
from cxr_training.loop import Batch, Task, cosine_adam
from cxr_training.nets.layers import Tensor, pixels_input
from cxr_training.nets.mobile import freeze, mobile_backbone
from cxr_training.nets.pretrained import load_timm
from cxr_training.recipes import ScoutRecipe
from cxr_training.synthesis.appearance import jitter, vary
from cxr_training.synthesis.opacities import white_out
from cxr_training.synthesis.strangers import make_stranger

_FRONTAL, _ROTATED, _NEGATIVE, _STRANGER = range(len(CHECK_CLASSES))
_SHARES = (0.5, 0.09, 0.09, 0.32)
_UNKNOWN = -1.0
"""In a target mask: not to be learned from."""


def scout_task(recipe: ScoutRecipe, cases: Sequence[Case]) -> Task:
    train = _Samples(recipe.view, cases, "train")
    if not train.masks:
        raise TrainingError("the scout needs some training chests with a lung_mask")
    inputs, (kinds, masks) = _Samples(recipe.view, cases, "val").batch(np.random.default_rng(0), 16 * recipe.batch_size)
    model = _network(recipe)
    steps = -(-recipe.epoch_size // recipe.batch_size)
    check_loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(cosine_adam(recipe.learning_rate, steps * recipe.epochs), [check_loss, _mask_loss])

    def validate() -> dict[str, float]:
        check, lungs = model.predict(inputs, verbose=0)
        found, true = lungs[masks >= 0] > 0, masks[masks >= 0] > 0.5
        return {
            "val_loss": float(check_loss(kinds, check)),
            "val_accuracy": (check.argmax(1) == kinds).mean(),
            "val_dice": 2 * (found & true).sum() / max(found.sum() + true.sum(), 1),
        }

    return Task(model, steps, lambda rng: train.batch(rng, recipe.batch_size), validate, lambda: model, inputs[:4])


def _network(recipe: ScoutRecipe) -> keras.Model:
    backbone = mobile_backbone(pixels_input(recipe.view.size), "mobilenet_v2")
    if recipe.weights != "none":
        load_timm(backbone, "mobilenet_v2")
        freeze(backbone, 2)
    middle, last = backbone.outputs
    check = layers.Dense(len(CHECK_CLASSES), name="check")(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(last)))
    context = layers.Conv2D(48, 1, activation="relu", name="context")(last)
    context = layers.Conv2DTranspose(48, 2, 2, name="context-up")(context)
    x = layers.Conv2D(64, 3, padding="same", activation="relu", name="merge")(layers.Concatenate()([middle, context]))
    x = layers.Conv2DTranspose(24, 4, 2, "same", activation="relu", name="lungs-up")(x)
    return keras.Model(backbone.input, [check, layers.Conv2DTranspose(1, 4, 2, "same", name="lungs")(x)])


def _mask_loss(targets: Tensor, logits: Tensor) -> Tensor:
    known = ops.cast(targets >= 0, "float32")
    return 6 * ops.mean(known * ops.binary_crossentropy(targets * known, logits, from_logits=True), axis=(1, 2, 3))


class _Samples:
    def __init__(self, view: View, cases: Sequence[Case], split: str) -> None:
        chests = require_both(cases, split)
        others = [case for case in cases if case.split == split and case.label == NOT_FRONTAL]
        self.view = view
        self.chests = prepared_pixels(chests)
        self.others = list(prepared_pixels(others)) if others else []
        self.masks = {index: prepared_mask(case) for index, case in enumerate(chests) if case.lung_mask}
        ill = np.array([1.0 if case.label == NORMAL else 2.0 for case in chests])
        self.chances = ill / ill.sum()

    def batch(self, rng: Generator, size: int) -> Batch:
        kinds = rng.choice(len(_SHARES), size, p=_SHARES)
        chosen = rng.choice(len(self.chests), size, p=self.chances)
        views, masks = zip(
            *(self._sample(kind, index, rng) for kind, index in zip(kinds, chosen, strict=True)), strict=True
        )
        return as_input(views), (kinds, as_input(masks))

    def _sample(self, kind: int, index: int, rng: Generator) -> tuple[Array, Array]:
        pixels, mask = self._subject(kind, index, rng)
        box = jitter(WHOLE, rng, 0.22)
        degrees = (
            rng.uniform(55, 305) if kind == _ROTATED and rng.random() < 0.2 else np.clip(rng.normal(0, 8), -25, 25)
        )
        if kind == _ROTATED and abs(degrees) < 55:
            pixels = np.rot90(pixels, int(rng.integers(1, 4)))
        if rng.random() < 0.5:
            pixels, mask = pixels[:, ::-1], mask[:, ::-1]
        pixels, mask = _reframe(np.ascontiguousarray(pixels), np.ascontiguousarray(mask), box, degrees, rng)
        pixels = vary(255 - pixels if kind == _NEGATIVE else pixels, rng)
        return render(pixels, self.view, WHOLE), squeeze(mask, self.view.size // 4)

    def _subject(self, kind: int, index: int, rng: Generator) -> tuple[Array, Array]:
        unknown = np.full((SIDE, SIDE), _UNKNOWN, np.float32)
        if kind == _STRANGER:
            other = self.others[rng.integers(len(self.others))] if self.others else None
            return make_stranger(self.chests[index], other, rng), unknown
        if kind == _FRONTAL and self.masks and rng.random() < 0.4:
            index = int(rng.choice(list(self.masks)))
            pixels, mask = self.chests[index], self.masks[index]
            return white_out(pixels, mask, rng) if rng.random() < 0.25 else pixels, mask
        if kind == _NEGATIVE and rng.random() < 0.1:
            return np.rot90(self.chests[index], int(rng.integers(4))), unknown
        return self.chests[index], unknown


def _reframe(pixels: Array, mask: Array, box: Box, degrees: float, rng: Generator) -> tuple[Array, Array]:
    """Crop and tilt; sometimes as a small field on a large plate, which trimming cannot always remove."""
    if rng.random() < 0.2:
        top, bottom, left, right = rng.integers(0, 55, 4).tolist()
        plate = cv2.copyMakeBorder(
            pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=[int(rng.choice([0, 20, 255]))]
        )
        pixels = squeeze(plate)
        mask = squeeze(cv2.copyMakeBorder(mask, top, bottom, left, right, cv2.BORDER_REPLICATE))
    return cut(pixels, box, SIDE, degrees), cut(mask, box, SIDE, degrees)
