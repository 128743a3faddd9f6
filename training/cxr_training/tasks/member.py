"""A member of the ensemble: a MobileNetV2 that maps where a chest is abnormal, and where each finding lies."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from sklearn.metrics import roc_auc_score

from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.inference.keras_runtime import read_network
from cxr_daemon.inference.pixels import Array
from cxr_daemon.labels.case import Case
from cxr_training.loop import Task, cosine_adam, predict
from cxr_training.nets.files import copy_weights
from cxr_training.nets.layers import QuickDepthwiseConv2D, Tensor, pixels_input
from cxr_training.nets.mobile import activate, freeze, mobile_backbone
from cxr_training.nets.pretrained import load_timm
from cxr_training.recipes import MemberRecipe
from cxr_training.stored import Stored
from cxr_training.tasks.member_samples import MemberSamples
from cxr_training.tasks.targets import MAPPED

_MAP_WEIGHTS = np.array([1] + [0.5] * len(MAPPED), np.float32)
_CELL_WEIGHT = 3


def member_task(
    recipe: MemberRecipe,
    train: Sequence[Case],
    val: Sequence[Case],
    classes: Sequence[str],
    pixel_check: Stored,
    start: Path | None = None,
) -> Task:
    samples = MemberSamples(recipe, train, classes, pixel_check)
    val_inputs, val_evidence = MemberSamples(recipe, val, classes, pixel_check).plain()
    network, model = _networks(recipe, len(classes) - 1, start)
    steps = -(-(recipe.epoch_size or len(train)) // recipe.batch_size)
    optimizer = cosine_adam(recipe.learning_rate, steps * recipe.epochs, recipe.weight_decay)
    model.compile(optimizer, [_kind_loss, _image_loss, _cell_loss])
    scorer = keras.Model(model.input, model.outputs[1])

    def validate() -> dict[str, float]:
        odds = predict(scorer, val_inputs)
        return {"val_loss": float(ops.mean(_image_loss(val_evidence, odds))), **_aucs(val, odds)}

    return Task(model, steps, samples.batch, validate, lambda: network, val_inputs[:4])


def _networks(recipe: MemberRecipe, kinds: int, start: Path | None) -> tuple[keras.Model, keras.Model]:
    """Build the network as a bundle holds it, and the model that trains the same weights."""
    backbone = mobile_backbone(pixels_input(recipe.view.size))
    maps = _maps(*backbone.outputs)
    features = layers.GlobalAveragePooling2D()(backbone.outputs[1])
    hidden = layers.Dense(96, "relu", name="kinds-hidden")
    logits = layers.Dense(kinds, name="kinds", dtype="float32")
    network = keras.Model(backbone.input, [logits(hidden(features)), maps])
    if start:
        copy_weights(read_network(start), network)
    elif recipe.weights != "none":
        load_timm(backbone, "mobilenet_v2")
    freeze(backbone, recipe.frozen_stages)
    # The kind of abnormality goes largely with the source, so it gets no say in what the features become.
    detached = logits(hidden(ops.stop_gradient(features)))
    pooled = ops.logsumexp(maps, axis=(1, 2)) - np.log(maps.shape[1] * maps.shape[2])
    return network, keras.Model(backbone.input, [detached, pooled, maps])


def _maps(fine: Tensor, coarse: Tensor) -> Tensor:
    """Join the detail of the finer features to the context of the coarser ones."""
    context = activate(layers.Conv2D(256, 1, use_bias=False, name="context")(coarse), "context-bn")
    context = layers.UpSampling2D(2, interpolation="nearest")(context)
    x = layers.Concatenate()([fine, context])
    x = activate(layers.Conv2D(256, 1, use_bias=False, name="join")(x), "join-bn")
    x = activate(QuickDepthwiseConv2D(3, padding="same", use_bias=False, name="smooth")(x), "smooth-bn")
    x = activate(layers.Conv2D(128, 1, use_bias=False, name="mix")(x), "mix-bn")
    rare = keras.initializers.Constant(-2.5)
    return layers.Conv2D(1 + len(MAPPED), 1, bias_initializer=rare, name="maps", dtype="float32")(x)


def _kind_loss(one_hot: Tensor, logits: Tensor) -> Tensor:
    return -ops.sum(one_hot * ops.log_softmax(logits), axis=1)


def _image_loss(evidence: Tensor, odds: Tensor) -> Tensor:
    """Give the negative log-likelihood of the labels. `evidence` is (batch, map, 3), as in targets.Evidence."""
    present = ops.sigmoid(odds)
    likelihood = evidence[..., 0] * present + evidence[..., 1] * (1 - present)
    return -ops.sum(ops.log(likelihood) * evidence[..., 2] * _MAP_WEIGHTS, axis=1)


def _cell_loss(targets: Tensor, maps: Tensor) -> Tensor:
    losses = ops.binary_crossentropy(targets[..., 0], maps, from_logits=True) * targets[..., 1]
    return _CELL_WEIGHT * ops.sum(ops.mean(losses, axis=(1, 2)) * _MAP_WEIGHTS, axis=1)


def _aucs(cases: Sequence[Case], odds: Array) -> dict[str, float]:
    """Measure abnormality overall and within each source, and each finding where it is labelled."""
    pairs: dict[str, list[tuple[bool, float]]] = {}
    for case, (abnormal, *findings) in zip(cases, odds, strict=True):
        for name in {"val_auc", f"val_auc_{case.source}".rstrip("_")}:
            pairs.setdefault(name, []).append((case.label != NORMAL, abnormal))
        for finding, value in zip(MAPPED, findings, strict=True):
            if finding in case.findings:
                pairs.setdefault(f"val_auc_{finding}", []).append((case.findings[finding], value))
    mixed = {name: each for name, each in sorted(pairs.items()) if len({truth for truth, _ in each}) == 2}
    return {name: roc_auc_score(*zip(*each, strict=True)) for name, each in mixed.items()}
