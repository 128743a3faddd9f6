"""The two papers' models: their heads, augmentation and settings."""

from collections.abc import Callable, Sequence

import cv2
import keras
import numpy as np
from keras import layers

from cxr_daemon.inference.engine import as_input
from cxr_daemon.inference.pixels import WHOLE, Array
from cxr_daemon.inference.views import render
from cxr_daemon.labels.case import Case
from cxr_training.cache import cached, digest
from cxr_training.data.images import prepared
from cxr_training.errors import TrainingError
from cxr_training.loop import Batch, Task, predict
from cxr_training.nets import classic
from cxr_training.nets.files import copy_weights
from cxr_training.nets.layers import Tensor, pixels_input
from cxr_training.nets.mobile import original_mobilenet
from cxr_training.nets.pretrained import load_timm
from cxr_training.progress import progress
from cxr_training.recipes import PaperRecipe

_TIMM_STAND_INS = {"vgg19": "vgg16", "mobilenet": "mobilenet_v2"}
_BACKBONES: dict[str, Callable[[Tensor], Tensor]] = {
    "nine_layer": classic.nine_layer,
    "vgg16": classic.vgg16,
    "vgg19": classic.grown_vgg19,
    "mobilenet": original_mobilenet,
    "inception_resnet_v2": classic.inception_resnet_v2,
}
# Rotation and shear in degrees (as Keras's ImageDataGenerator reads them), zoom and shift as fractions
_RANGES = {"three_class": (20, 0.2, 0.2, 0.0), "two_class": (20, 0.05, 0.05, 0.1)}


def paper_task(recipe: PaperRecipe, train: Sequence[Case], val: Sequence[Case], classes: Sequence[str]) -> Task:
    backbone = _backbone(recipe)
    network = _network(backbone, recipe, len(classes))
    images, val_images = _views(train, recipe), _views(val, recipe)
    targets, val_targets = (np.array([classes.index(case.label) for case in cases]) for cases in (train, val))
    if recipe.copies:
        features = keras.Input(backbone.output_shape[1:])
        model = keras.Model(features, _head(features, recipe, len(classes)))
        stored = [_features(backbone, recipe, images, copy) for copy in range(recipe.copies + 1)]
        val_inputs = _features(backbone, recipe, val_images, 0)
    else:
        model, val_inputs = keras.Model(network.input, network.outputs[0]), as_input(list(val_images))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(recipe.learning_rate), loss)

    def batch(rng: np.random.Generator) -> Batch:
        chosen = rng.choice(len(images), min(recipe.batch_size, len(images)), replace=False)
        if recipe.copies:
            return np.stack([stored[rng.integers(len(stored))][i] for i in chosen], dtype=np.float32), targets[chosen]
        return as_input([augment(images[i], recipe.protocol, rng) for i in chosen]), targets[chosen]

    def validate() -> dict[str, float]:
        logits = predict(model, val_inputs)
        return {"val_loss": float(loss(val_targets, logits)), "val_accuracy": (logits.argmax(1) == val_targets).mean()}

    def whole() -> keras.Model:
        copy_weights(model, network)
        return network

    steps = -(-len(images) // recipe.batch_size)
    return Task(model, steps, batch, validate, whole, as_input(list(val_images[:4])), recipe.patience)


def augment(image: Array, protocol: str, rng: np.random.Generator) -> Array:
    rotation, shear, zoom, shift = _RANGES[protocol]
    turn, lean = np.radians(rng.uniform(-1, 1, 2) * [rotation, shear])
    linear = np.array([[np.cos(turn), -np.sin(turn + lean)], [np.sin(turn), np.cos(turn + lean)]])
    linear *= rng.uniform(1 - zoom, 1 + zoom, 2) * rng.choice([-1, 1], 2)
    centre = np.full(2, (len(image) - 1) / 2)
    matrix = np.column_stack([linear, centre - linear @ centre + rng.uniform(-shift, shift, 2) * len(image)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, image.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _views(cases: Sequence[Case], recipe: PaperRecipe) -> Array:
    return np.stack([render(pixels, recipe.view, WHOLE) for pixels in prepared(cases)["pixels"]])


def _is_stand_in(recipe: PaperRecipe) -> bool:
    return recipe.weights in ("timm", "none")


def _backbone(recipe: PaperRecipe) -> keras.Model:
    pixels = pixels_input(recipe.view.size)
    if recipe.backbone == "nine_layer" and recipe.copies:
        raise TrainingError("the nine-layer CNN has no frozen features to cache: leave copies at 0")
    build = _BACKBONES[recipe.backbone] if _is_stand_in(recipe) else lambda x: _keras_application(x, recipe)
    backbone = keras.Model(pixels, build(pixels))
    if recipe.backbone != "nine_layer":
        backbone.trainable = False
        if recipe.weights == "timm":
            load_timm(backbone, _TIMM_STAND_INS.get(recipe.backbone, recipe.backbone))
    return backbone


def _keras_application(pixels: Tensor, recipe: PaperRecipe) -> Tensor:
    if recipe.backbone not in _TIMM_STAND_INS:
        raise TrainingError('weights must be "timm" or "none": only VGG19 and MobileNet take Keras\'s weights')
    try:
        return classic.keras_application(pixels, recipe.backbone, recipe.weights)
    except Exception as error:  # Keras raises a bare Exception when its download fails
        raise TrainingError(f"cannot load the weights {recipe.weights!r} into {recipe.backbone}: {error}") from error


def _head(x: Tensor, recipe: PaperRecipe, classes: int) -> Tensor:
    if recipe.backbone == "vgg19" and _is_stand_in(recipe):
        x = classic.grow(x, "top")
    if recipe.backbone in ("nine_layer", "vgg16", "vgg19"):
        x = layers.MaxPooling2D(2)(x)
    if recipe.protocol == "two_class":
        x = layers.Flatten()(layers.AveragePooling2D(min(4, x.shape[1]))(x))
        x = layers.Dropout(0.5)(layers.Dense(64, "relu", name="hidden-1")(x))
    else:
        x = layers.Dropout(0.4)(layers.Dense(512, "relu", name="hidden-1")(layers.Flatten()(x)))
        x = layers.Dense(256, "relu", name="hidden-3")(layers.Dense(256, "relu", name="hidden-2")(x))
        x = layers.Dropout(0.4 if recipe.backbone == "nine_layer" else 0.5)(x)
    return layers.Dense(classes, name="logits", dtype="float32")(x)


def _network(backbone: keras.Model, recipe: PaperRecipe, classes: int) -> keras.Model:
    """Dense heads give no map for each class, so the maps hold the features' mean strength, against normal."""
    strength = layers.Conv2D(classes, 1, use_bias=False, trainable=False, name="maps")
    maps = strength(backbone.output)
    kernel = np.zeros(strength.kernel.shape, np.float32)
    kernel[..., :-1] = 1 / kernel.shape[2]
    strength.kernel.assign(kernel)
    return keras.Model(backbone.input, [_head(backbone.output, recipe, classes), maps])


def _features(backbone: keras.Model, recipe: PaperRecipe, images: Array, copy: int) -> Array:
    """Frozen features of one augmented copy of each image; copy 0 is the image itself."""

    def extract() -> Array:
        rng = np.random.default_rng(copy)
        shown = [augment(image, recipe.protocol, rng) if copy else image for image in images]
        starts = progress(range(0, len(shown), 16), f"Features, copy {copy}")
        return np.concatenate(
            [backbone.predict_on_batch(as_input(shown[i : i + 16])).astype(np.float16) for i in starts]
        )

    first_kernel = digest(backbone.get_weights()[0])  # the grown VGG19 has VGG16's, and shares its features
    return cached(("features", first_kernel, recipe.weights, recipe.protocol, copy, digest(images)), extract)
