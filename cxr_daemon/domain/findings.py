"""The catalogue of findings, and the records of what a model found and where."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class FindingName(StrEnum):
    OPACITY = "opacity"
    EFFUSION = "effusion"
    CARDIOMEGALY = "cardiomegaly"
    PNEUMOTHORAX = "pneumothorax"
    NODULE_MASS = "nodule_mass"
    ATELECTASIS = "atelectasis"


class Side(StrEnum):
    """The patient's side, not the picture's."""

    RIGHT = "right"
    LEFT = "left"


class Zone(StrEnum):
    """A third of the lungs' height."""

    UPPER = "upper"
    MIDDLE = "middle"
    LOWER = "lower"


class Code(NamedTuple):
    """A coded concept, with DICOM's designator for its scheme."""

    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True)
class CatalogueEntry:
    words: str
    """The finding's name in a sentence."""
    code: Code
    has_side: bool = True
    """Whether it lies in one lung, and so has a side and a zone."""


CATALOGUE = {
    FindingName.OPACITY: CatalogueEntry("lung opacity", Code("112001", "DCM", "Opacity")),
    FindingName.EFFUSION: CatalogueEntry("pleural effusion", Code("60046008", "SCT", "Pleural effusion")),
    FindingName.CARDIOMEGALY: CatalogueEntry("cardiomegaly", Code("8186001", "SCT", "Cardiomegaly"), has_side=False),
    FindingName.PNEUMOTHORAX: CatalogueEntry("pneumothorax", Code("36118008", "SCT", "Pneumothorax")),
    FindingName.NODULE_MASS: CatalogueEntry("nodule or mass", Code("309529002", "SCT", "Lung mass")),
    FindingName.ATELECTASIS: CatalogueEntry("atelectasis", Code("46621007", "SCT", "Atelectasis")),
}


@dataclass(frozen=True)
class Region:
    """Where a finding lies, in shares of the picture as it was given, from its top left corner."""

    box: tuple[float, float, float, float]
    """Left, top, right and bottom."""
    peak: tuple[float, float]
    """The point of the strongest evidence, across and down."""
    side: Side | None = None
    """None if the picture's orientation is in doubt, or the finding has no side."""
    zone: Zone | None = None


@dataclass(frozen=True)
class Finding:
    """What a model says of one finding in one image. Only a flagged image has flagged findings."""

    name: FindingName
    score: float
    threshold: float
    flagged: bool
    regions: tuple[Region, ...] = ()
    """Strongest first; empty unless flagged."""

    @property
    def sides(self) -> frozenset[Side]:
        """The sides of its regions, as far as they are known."""
        return frozenset(region.side for region in self.regions if region.side)
