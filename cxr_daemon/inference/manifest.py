"""The schema of a bundle's manifest.json."""

from typing import Annotated, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import NORMAL, UNSPECIFIED

FORMAT: Final = 3
CLASSES = ("covid19", "viral_pneumonia", UNSPECIFIED, NORMAL)
CHECK_CLASSES = ("frontal_chest", "rotated", "negative", "not_frontal_chest", "partial_chest", "overlay", "mirrored")
"""What the pixel check tells apart. Those of formats 1 and 2 know only the first four."""
NETWORK_SUFFIXES = (".onnx", ".json", ".npz")
"""A network's files: the ONNX graph, and for Keras the layers and their weights."""

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=40)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class View(Record):
    """How prepared pixels become one network's input."""

    size: int = Field(ge=32, le=1024)
    crop: Literal["whole", "centre", "lungs"] = "whole"
    blur: float = Field(default=0, ge=0, le=8)
    equalise: bool = False
    standardise: bool = False
    """Give the middle of the view a standard mean and spread, which undoes a change of window."""
    standard_detail: bool = False
    """Give each octave of detail in the lungs a standard strength, which undoes most of a vendor's processing."""
    mask: bool = False
    unrounded: bool = False
    """Work in floats. Equalising magnifies rounding to whole grey levels, and scores move with it."""


class Network(Record):
    name: Name
    view: View
    findings: tuple[FindingName, ...] | None = None
    """If set, the member outputs logits for the abnormal classes, and maps for abnormality and each of these findings.
    Otherwise it outputs logits and maps for all the classes.
    """

    @property
    def files(self) -> list[str]:
        return [self.name + suffix for suffix in NETWORK_SUFFIXES]


class Calibration(Record):
    """Platt scaling of the members' mean log-odds of abnormality, and a temperature for its kind."""

    slope: float = Field(default=1, gt=0)
    intercept: float = 0
    temperature: float = Field(default=1, gt=0)


class FindingSettings(Record):
    """How the members' mean log-odds of a finding become its score, and from which score it is flagged."""

    slope: float = Field(default=1, gt=0)
    intercept: float = 0
    threshold: Probability = 0.5


class Manifest(Record):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format: Literal[1, 2, 3] = FORMAT
    name: Name
    classes: tuple[str, ...]
    pixel_check: Network = Field(alias="scout")
    """The network that checks the pixels and finds the lungs."""
    members: tuple[Network, ...] = Field(min_length=1)
    frontal_threshold: Probability = 0.8
    calibration: Calibration = Calibration()
    threshold: Probability = 0.5
    naming: dict[str, Probability] = {}
    """The probability from which a class is named. A class that is absent is never named."""
    findings: dict[FindingName, FindingSettings] = {}
    """The findings that the bundle reports."""
    sha256: dict[str, str]

    @property
    def networks(self) -> tuple[Network, ...]:
        return (self.pixel_check, *self.members)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        known = tuple(name for name in CLASSES if name in self.classes)
        if self.classes != known or NORMAL not in known or len(known) < 2:
            raise ValueError(f"classes must be {NORMAL} and at least one other, in the order {', '.join(CLASSES)}")
        if len({network.name for network in self.networks}) != len(self.networks):
            raise ValueError("two networks have the same name")
        if set(self.sha256) != {file for network in self.networks for file in network.files}:
            raise ValueError("sha256 must list the networks' files and no others")
        for member in self.members:
            if unmapped := set(self.findings) - set(member.findings or ()):
                raise ValueError(f"the member {member.name} has no map of {', '.join(sorted(unmapped))}")
        return self
