"""Named recipes: every setting that decides what a run trains."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError, field_validator

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.inference.manifest import CLASSES, Probability, Record, View
from cxr_training.errors import TrainingError

Weights = Literal["timm", "none"]
"""Where a backbone starts: from ImageNet, or from random numbers."""


class Schedule(Record):
    view: View
    epochs: PositiveInt
    batch_size: int = Field(default=32, ge=2)
    learning_rate: PositiveFloat


class MemberRecipe(Schedule):
    """A member of the shipped kind of ensemble."""

    weights: Weights = "timm"
    family: Literal["member"] = "member"
    frozen_stages: int = Field(default=2, ge=0, le=7)
    epoch_size: PositiveInt | None = None
    """Samples in an epoch; by default as many as there are training images."""
    weight_decay: NonNegativeFloat = 0
    opacities: Probability = 0
    """The share of healthy chests that get painted disease."""
    hearts: Probability = 0
    """The share of the other healthy chests whose heart is made wider or narrower."""
    pasting: Probability = 0
    """The share of the rest into which part of another chest is pasted."""
    source_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """How much more often than others a source's images are drawn."""
    label_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """The same for the images of a class, or with a finding."""

    @field_validator("view")
    @classmethod
    def _whole_cells(cls, view: View) -> View:
        if view.size % 32:
            raise ValueError("a member's size must be a multiple of 32")
        return view

    @field_validator("label_weights")
    @classmethod
    def _known_labels(cls, weights: dict[str, float]) -> dict[str, float]:
        known = (*CLASSES, *FindingName)
        for name in weights:
            if name not in known:
                raise ValueError(f"{name!r} is no class or finding; those are {', '.join(known)}")
        return weights


class PixelCheckRecipe(Schedule):
    """The network that checks the pixels and finds the lungs."""

    weights: Weights = "timm"
    family: Literal["scout"] = "scout"
    epoch_size: PositiveInt = 8000


class PaperRecipe(Schedule):
    """A model of one of the two papers."""

    weights: str = "timm"
    """One of `Weights`, or for VGG19 and MobileNet "keras" or a Keras file."""
    family: Literal["paper"] = "paper"
    protocol: Literal["three_class", "two_class"]
    backbone: Literal["nine_layer", "vgg16", "vgg19", "mobilenet", "inception_resnet_v2"]
    copies: int = Field(default=0, ge=0)
    """Augmented copies of each training image whose frozen features are cached; 0 augments afresh at every step."""
    patience: PositiveInt = 10


Recipe = Annotated[MemberRecipe | PixelCheckRecipe | PaperRecipe, Field(discriminator="family")]
R = TypeVar("R", bound=Schedule)

PUBLIC_SOURCE_WEIGHTS: dict[str, float] = {
    "nih": 1.1,
    "nih-effusion": 0.8,
    "rsna-recoloured": 0.6,
    "tbx11k": 2,
    "kermany": 0.25,
    "bimcv": 0.25,
    "covid-mixed": 0.5,
}
"""These are for the shipped model's data. Other data need not have these sources."""


def _three_class(backbone: Any) -> PaperRecipe:
    return PaperRecipe(
        protocol="three_class", backbone=backbone, view=View(size=224), epochs=40, batch_size=64, learning_rate=1e-4
    )


def _two_class(backbone: Any) -> PaperRecipe:
    return PaperRecipe(
        protocol="two_class", backbone=backbone, view=View(size=224), epochs=100, batch_size=15, learning_rate=1e-4
    )


def _member(epochs: int, **view: Any) -> MemberRecipe:
    return MemberRecipe(
        view=View.model_validate({"crop": "lungs", "blur": 0.75, "unrounded": True} | view),
        epochs=epochs,
        epoch_size=16000,
        batch_size=24,
        learning_rate=7e-4,
        weight_decay=0.05,
        opacities=0.08,
        hearts=0.07,
        pasting=0.28,
        source_weights=PUBLIC_SOURCE_WEIGHTS,
        label_weights={"normal": 1.6, "cardiomegaly": 1.5, "pneumothorax": 1.5},
    )


RECIPES: dict[str, Recipe] = {
    "scout": PixelCheckRecipe(view=View(size=128, blur=0.8, standardise=True), epochs=10, learning_rate=1e-3),
    "mobilenet": _member(7, size=256, standardise=True),
    "mobilenet-detail": _member(7, size=256, standard_detail=True),
    "three-class-9lc": _three_class("nine_layer"),
    "three-class-vgg16": _three_class("vgg16"),
    "three-class-vgg19": _three_class("vgg19"),
    "two-class-vgg16": _two_class("vgg16"),
    "two-class-vgg19": _two_class("vgg19"),
    "two-class-mobilenet": _two_class("mobilenet"),
    "two-class-inception-resnet-v2": _two_class("inception_resnet_v2"),
}


def fine_tuning(view: View) -> MemberRecipe:
    """Give a gentle recipe, so that a few hundred local images do not undo what was learned from thousands."""
    return MemberRecipe(view=view, epochs=5, learning_rate=1e-4, frozen_stages=4, opacities=0.05, pasting=0.1)


def recipe_named(name: str, changes: Sequence[str] = ()) -> Recipe:
    if name not in RECIPES:
        raise TrainingError(f"there is no recipe {name!r}; the recipes are {', '.join(RECIPES)}")
    return changed(RECIPES[name], changes)


def changed(recipe: R, changes: Sequence[str]) -> R:
    """Apply changes such as `epochs=5` or `view.size=192`."""
    fields = recipe.model_dump()
    for change in changes:
        key, equals, text = change.partition("=")
        parent, _, leaf = key.rpartition(".")
        target = fields.get(parent) if parent else fields
        if not equals or not isinstance(target, dict):
            raise TrainingError(f"--set {change}: write a setting and its value, as in epochs=5 or view.size=192")
        target[leaf] = _value(text)
    try:
        return type(recipe).model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise TrainingError(f"--set {'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
