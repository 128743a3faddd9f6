"""The pixel check: one small network that says what kind of picture it sees, and finds the lungs."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers, ops

from cxr_daemon.inference.manifest import CHECK_CLASSES
from cxr_daemon.labels.case import Case
from cxr_training.loop import Task, cosine_adam
from cxr_training.nets.layers import Tensor, pixels_input
from cxr_training.nets.mobile import activate, freeze, mobile_backbone
from cxr_training.nets.pretrained import load_timm
from cxr_training.recipes import PixelCheckRecipe
from cxr_training.stored import Stored
from cxr_training.tasks.pixel_check_samples import PixelCheckSamples


def pixel_check_task(recipe: PixelCheckRecipe, cases: Sequence[Case], earlier: Stored) -> Task:
    train = PixelCheckSamples(recipe.view, cases, "train", earlier)
    val = PixelCheckSamples(recipe.view, cases, "val", earlier)
    inputs, (kinds, masks) = val.batch(np.random.default_rng(0), 32 * recipe.batch_size)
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


def _network(recipe: PixelCheckRecipe) -> keras.Model:
    backbone = mobile_backbone(pixels_input(recipe.view.size))
    if recipe.weights != "none":
        load_timm(backbone, "mobilenet_v2")
        freeze(backbone, 2)
    fine, coarse = backbone.outputs
    features = activate(layers.Conv2D(384, 1, use_bias=False, name="features")(coarse), "features-bn")
    pooled = layers.Dropout(0.1)(layers.GlobalAveragePooling2D()(features))
    check = layers.Dense(len(CHECK_CLASSES), name="check", dtype="float32")(pooled)
    context = layers.Conv2DTranspose(48, 2, 2, name="context-up")(features)
    x = layers.Conv2D(64, 3, padding="same", activation="relu", name="merge")(layers.Concatenate()([fine, context]))
    x = layers.Conv2DTranspose(24, 4, 2, "same", activation="relu", name="lungs-up")(x)
    lungs = layers.Conv2DTranspose(1, 4, 2, "same", name="lungs", dtype="float32")(x)
    return keras.Model(backbone.input, [check, lungs])


def _mask_loss(targets: Tensor, logits: Tensor) -> Tensor:
    known = ops.cast(targets >= 0, "float32")
    return 4 * ops.mean(known * ops.binary_crossentropy(targets * known, logits, from_logits=True), axis=(1, 2, 3))
