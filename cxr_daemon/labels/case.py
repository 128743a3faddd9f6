"""One labelled image, and the words that people use for the classes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cxr_daemon.domain.findings import FindingName

NOT_FRONTAL = "not_frontal_chest"
SPLITS = ("train", "val", "test", "external")

_SYNONYMS = {
    "covid19": "covid covid19 covid19ards sarscov2 pneumoniaviralcovid19",
    "viral_pneumonia": "viralpneumonia viral virus sars mers influenza",
    "other_abnormal": "otherabnormal abnormal lungopacity pneumonia bacterial bacteria bacterialpneumonia tuberculosis",
    "normal": "normal nofinding healthy",
    NOT_FRONTAL: "notfrontalchest lateral",
}
_CLASS_OF = {word: name for name, words in _SYNONYMS.items() for word in words.split()}


class Lesion(NamedTuple):
    """A box around disease, in shares of the image."""

    finding: FindingName | None
    """None for disease that is not in the catalogue."""
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Case:
    path: Path
    label: str
    origin: str
    """Where the label stands, for messages."""
    patient: str = ""
    split: str = ""
    source: str = ""
    view: str = ""
    lung_mask: Path | None = None
    findings: Mapping[FindingName, bool] = field(default_factory=dict, compare=False)
    """Whether each finding is present. One that is left out is unknown."""
    lesions: tuple[Lesion, ...] = ()
    labelled_by: str = ""
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def is_mined(self) -> bool:
        """Whether a program took the labels from a report, which makes them noisy."""
        return self.labelled_by == "reports"


def plain(word: str) -> str:
    return re.sub(r"[\W_]", "", word.casefold())


def class_of(word: str) -> str | None:
    """The class that a label or folder name means. Cohen's findings are paths, as in Pneumonia/Viral/SARS."""
    if plain(word) in _CLASS_OF:
        return _CLASS_OF[plain(word)]
    if word.casefold().startswith("pneumonia/"):
        return "viral_pneumonia" if word.casefold().startswith("pneumonia/viral") else "other_abnormal"
    return None


def split_of(word: str) -> str | None:
    name = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}.get(plain(word), plain(word))
    return name if name in SPLITS else None
