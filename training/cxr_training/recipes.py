"""Named recipes: every setting that decides what a run trains."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from cxr_daemon.inference.manifest import Probability, Record, View
from cxr_training.errors import TrainingError


class Schedule(Record):
    view: View
    epochs: PositiveInt
    batch_size: int = Field(default=32, ge=2)
    learning_rate: PositiveFloat
    weights: str = "timm"
    """Where the backbone starts: "timm", "none", or for the papers' VGG19 and MobileNet "keras" or a Keras file."""


class MemberRecipe(Schedule):
    """A member of the shipped kind of ensemble."""

    family: Literal["member"] = "member"
    backbone: Literal["mobilenet_v2", "efficientnet_b0"] = "mobilenet_v2"
    frozen_stages: int = Field(default=2, ge=0, le=7)
    epoch_size: PositiveInt | None = None
    """Samples in an epoch; by default as many as there are training images."""
    restyle: bool = True
    """Imitate other vendors' multi-scale processing."""
    opacities: Probability = 0
    """The share of normal chests that get a painted opacity, and count as abnormal."""
    balance: Probability = 0
    """0 draws every image equally often; 1 draws every pair of source and class equally often."""
    source_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    label_noise: dict[str, Probability] = Field(default_factory=dict)
    """For each noisy source, how far its targets move towards the other side."""
    doubt: NonNegativeFloat = 3
    """With teachers, an abnormal chest's target is its rank among healthy chests, 0 to 1, to this power."""
    consistency: NonNegativeFloat = 0
    """The weight on the difference between two augmentations of one image."""
    close_twins: bool = False
    """Make those two differ only as two decodings of one file do, which steadies the score to within hundredths."""


class ScoutRecipe(Schedule):
    """The network that checks the pixels and finds the lungs."""

    family: Literal["scout"] = "scout"
    epoch_size: PositiveInt = 8000


class PaperRecipe(Schedule):
    family: Literal["paper"] = "paper"
    protocol: Literal["three_class", "two_class"]
    backbone: Literal["nine_layer", "vgg16", "vgg19", "mobilenet", "inception_resnet_v2"]
    copies: int = Field(default=0, ge=0)
    """Augmented copies of each training image whose frozen features are cached; 0 augments afresh at every step."""
    patience: PositiveInt = 10


Recipe = Annotated[MemberRecipe | ScoutRecipe | PaperRecipe, Field(discriminator="family")]
R = TypeVar("R", bound=Schedule)


def _three_class(backbone: Any) -> PaperRecipe:
    return PaperRecipe(
        protocol="three_class", backbone=backbone, view=View(size=224), epochs=40, batch_size=64, learning_rate=1e-4
    )


def _two_class(backbone: Any) -> PaperRecipe:
    return PaperRecipe(
        protocol="two_class", backbone=backbone, view=View(size=224), epochs=100, batch_size=15, learning_rate=1e-4
    )


def _reader(backbone: Any, epochs: int, consistency: float = 3, **view: Any) -> MemberRecipe:
    """The shipped members and their teachers."""
    return MemberRecipe(
        backbone=backbone,
        view=View.model_validate({"crop": "lungs", "blur": 0.8, "standard_detail": True, "unrounded": True} | view),
        epochs=epochs,
        epoch_size=8000,
        learning_rate=1e-3,
        opacities=0.2,
        balance=0.4,
        source_weights={"nih": 1.5, "kermany": 0.5},
        label_noise={"nih": 0.05},
        consistency=consistency,
    )


_BASELINE = MemberRecipe(
    view=View(size=160, crop="centre", blur=0.7, equalise=True),
    epochs=2,
    epoch_size=8000,
    learning_rate=1e-3,
    restyle=False,
    source_weights={"bimcv": 0.4},
)

RECIPES: dict[str, Recipe] = {
    "scout": ScoutRecipe(view=View(size=128, blur=0.9, equalise=True), epochs=5, learning_rate=1e-3),
    "teacher": _reader("efficientnet_b0", 3, consistency=0, size=160),
    "efficientnet": _reader("efficientnet_b0", 9, size=192),
    "mobilenet": _reader("mobilenet_v2", 12, size=224, equalise=True, mask=True),
    "baseline": _BASELINE,
    "three-class-9lc": _three_class("nine_layer"),
    "three-class-vgg16": _three_class("vgg16"),
    "three-class-vgg19": _three_class("vgg19"),
    "two-class-vgg16": _two_class("vgg16"),
    "two-class-vgg19": _two_class("vgg19"),
    "two-class-mobilenet": _two_class("mobilenet"),
    "two-class-inception-resnet-v2": _two_class("inception_resnet_v2"),
}


def fine_tuning(view: View, backbone: Any) -> MemberRecipe:
    """Gentle, so that a few hundred local images do not undo what was learned from thousands."""
    return MemberRecipe(
        view=view,
        backbone=backbone,
        epochs=5,
        learning_rate=1e-4,
        frozen_stages=4,
        opacities=0.1,
        consistency=60,
        close_twins=True,
    )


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
