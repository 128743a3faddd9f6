"""A member of the ensemble: a mobile backbone under a map of class logits."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from numpy.random import Generator
from sklearn.metrics import roc_auc_score

from cxr_daemon.inference.engine import as_input
from cxr_daemon.inference.keras_runtime import read_network
from cxr_daemon.inference.manifest import NORMAL
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.scoring import log_odds
from cxr_daemon.inference.views import frame, render
from cxr_daemon.labels.case import Case
from cxr_training.data.images import prepared_pixels
from cxr_training.errors import TrainingError
from cxr_training.loop import Batch, Task, cosine_adam, predict
from cxr_training.nets.files import copy_weights
from cxr_training.nets.layers import Tensor, pixels_input
from cxr_training.nets.mobile import freeze, mobile_backbone
from cxr_training.nets.pretrained import load_timm
from cxr_training.recipes import MemberRecipe
from cxr_training.stored import Stored
from cxr_training.synthesis.appearance import jitter, resample, vary
from cxr_training.synthesis.opacities import add_opacity
from cxr_training.teaching import Teachers

_KIND_WEIGHT = 0.3
"""The kind of abnormality goes largely with the source, so it gets little say in what the features become."""


def member_task(
    recipe: MemberRecipe,
    train: Sequence[Case],
    val: Sequence[Case],
    classes: Sequence[str],
    teachers: Teachers,
    start: Path | None = None,
) -> Task:
    samples = Samples(recipe, train, classes, teachers.scout, teachers.ranks(train, val))
    val_inputs, val_targets = Samples(recipe, val, classes, teachers.scout, teachers.ranks(val, val)).plain()
    network = _network(recipe, len(classes), start)
    model = keras.Model(network.input, network.outputs[0])
    steps = -(-(recipe.epoch_size or len(train)) // recipe.batch_size)
    model.compile(cosine_adam(recipe.learning_rate, steps * recipe.epochs), _loss(recipe.consistency))

    def validate() -> dict[str, float]:
        logits = predict(model, val_inputs)
        auc = roc_auc_score([case.label != NORMAL for case in val], log_odds(logits))
        return {"val_loss": float(ops.mean(_loss(0)(val_targets, logits))), "val_auc": auc}

    return Task(model, steps, samples.batch, validate, lambda: network, val_inputs[:4])


def _network(recipe: MemberRecipe, classes: int, start: Path | None) -> keras.Model:
    """The logits are the mean of the maps, so the maps are the class activation maps."""
    backbone = mobile_backbone(pixels_input(recipe.view.size), recipe.backbone)
    features = layers.Dropout(0 if recipe.close_twins else 0.15)(backbone.outputs[1])  # it would part the twins
    maps = layers.Conv2D(classes, 1, kernel_initializer="zeros", name="maps")(features)
    network = keras.Model(backbone.input, [layers.GlobalAveragePooling2D(name="logits")(maps), maps])
    if start:
        copy_weights(read_network(start), network)
    elif recipe.weights != "none":
        load_timm(backbone, recipe.backbone)
    freeze(backbone, recipe.frozen_stages)
    return network


def _loss(consistency: float) -> Callable[[Tensor, Tensor], Tensor]:
    """Targets are one-hot in the kind of abnormality (zero if there is none to learn), then how abnormal, 0 to 1."""

    def loss(targets: Tensor, logits: Tensor) -> Tensor:
        odds = ops.logsumexp(logits[:, :-1], axis=1) - logits[:, -1]
        total = ops.binary_crossentropy(targets[:, -1], odds, from_logits=True)
        total -= _KIND_WEIGHT * ops.sum(targets[:, :-1] * ops.log_softmax(logits[:, :-1]), axis=1)
        if consistency:
            twins = ops.reshape(ops.sigmoid(odds), (-1, 2))
            total += consistency * ops.mean(ops.square(twins[:, 0] - twins[:, 1]))
        return total

    return loss


class Samples:
    def __init__(
        self, recipe: MemberRecipe, cases: Sequence[Case], classes: Sequence[str], scout: Stored, ranks: Array
    ) -> None:
        self._recipe = recipe
        self._pixels = prepared_pixels(cases)
        self._lungs = scout.lungs(self._pixels)
        self._boxes = [frame(recipe.view, lungs) for lungs in self._lungs]
        self._targets = np.array([_target(case, classes, recipe) for case in cases], np.float32)
        self._targets *= ranks[:, None] ** recipe.doubt
        self._chances = _chances(cases, recipe)

    def plain(self) -> Batch:
        views = [
            render(p, self._recipe.view, b, m) for p, b, m in zip(self._pixels, self._boxes, self._lungs, strict=True)
        ]
        return as_input(views), self._targets

    def batch(self, rng: Generator) -> Batch:
        """With a consistency loss, each image comes twice in a row."""
        repeats = 2 if self._recipe.consistency else 1
        views, targets = [], []
        for index in rng.choice(len(self._pixels), self._recipe.batch_size // repeats, p=self._chances):
            pixels, target = self._subject(index, rng)
            if self._recipe.close_twins:
                views += self._augmented(pixels, index, rng, repeats)
            else:
                views += [self._augmented(pixels, index, rng, 1)[0] for _ in range(repeats)]
            targets += [target] * repeats
        return as_input(views), np.array(targets)

    def _subject(self, index: int, rng: Generator) -> tuple[Array, Array]:
        pixels, target = self._pixels[index], self._targets[index]
        if target[-1] < 0.5 and rng.random() < self._recipe.opacities:
            return add_opacity(pixels, self._lungs[index], rng), np.eye(len(target), dtype=np.float32)[-1]
        return pixels, target

    def _augmented(self, pixels: Array, index: int, rng: Generator, copies: int) -> list[Array]:
        view, box = self._recipe.view, jitter(self._boxes[index], rng, 0.12)
        varied, degrees, across = (
            vary(pixels, rng, self._recipe.restyle),
            rng.normal(0, 5),
            -1 if rng.random() < 0.5 else 1,
        )
        subjects = [(varied, box), *((resample(varied, rng), jitter(box, rng, 0.01)) for _ in range(copies - 1))]
        return [render(each, view, part, self._lungs[index], degrees)[:, ::across] for each, part in subjects]


def _target(case: Case, classes: Sequence[str], recipe: MemberRecipe) -> list[float]:
    noise = recipe.label_noise.get(case.source, 0)
    return [*(float(case.label == name) for name in classes[:-1]), noise if case.label == NORMAL else 1 - noise]


def _chances(cases: Sequence[Case], recipe: MemberRecipe) -> Array:
    """How often each case is drawn. Groups under 200 count as 200, or a few images would be learned by heart."""
    sizes = Counter((case.source, case.label) for case in cases)
    weights = np.array([max(sizes[case.source, case.label], 200) ** -recipe.balance for case in cases])
    weights *= [recipe.source_weights.get(case.source, 1) for case in cases]
    if not weights.any():
        raise TrainingError("source_weights leaves no image to train on")
    return weights / weights.sum()
