"""A study with its result and its label: the record that every figure of a validation is made from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.labels import Label
from cxr_daemon.domain.thresholds import Traits, ages_in_words
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.labels.measures import Scores, Truths

UNKNOWN = "unknown"
AGE_BANDS = ((None, 18), (18, 40), (40, 65), (65, None))
"""Each from an age and under another."""
_BAND_NAMES = [ages_in_words(*band) for band in AGE_BANDS]


class Grouping(StrEnum):
    VIEW = "view"
    DEVICE = "device"
    PATIENT_CLASS = "patient_class"
    AGE = "age"
    SEX = "sex"

    @property
    def words(self) -> str:
        return self.replace("_", " ")


class FindingScore(NamedTuple):
    score: float
    flagged: bool


@dataclass(frozen=True)
class Scoring:
    """What one model made of one study."""

    model: str
    outcome: Outcome
    score: float | None = None
    threshold: float | None = None
    rule: str | None = None
    reason: str | None = None
    """Why there is no score."""
    findings: Mapping[FindingName, FindingScore] = field(default_factory=dict)

    @property
    def flagged(self) -> bool:
        return self.outcome is Outcome.FLAGGED


@dataclass(frozen=True)
class Case:
    number: int
    """The study's number in the worklist, or its row in the site's table."""
    scoring: Scoring
    label: Label | None
    traits: Traits = field(default_factory=Traits)
    patient: str = ""
    """Any text that is the same for one patient's studies. It is never written out."""
    arrived: float | None = None
    reported: float | None = None
    link: str | None = None
    """Where a reader can look at the study."""
    identity: Mapping[str, str] = field(default_factory=dict)
    """Columns such as the accession number, which are written out only when asked for."""


class Columns(NamedTuple):
    """Labelled cases as arrays, in the order that `labels.measures.rates` takes them."""

    positive: Truths
    scores: Scores
    flagged: Truths

    def take(self, rows: NDArray[np.intp]) -> "Columns":
        return Columns(self.positive[rows], self.scores[rows], self.flagged[rows])


def scoring_of(model: str, verdict: Verdict) -> Scoring:
    findings = {finding.name: FindingScore(finding.score, finding.flagged) for finding in verdict.findings}
    return Scoring(
        model, verdict.outcome, verdict.score, verdict.threshold, verdict.threshold_rule, verdict.reason, findings
    )


def combined(images: Sequence[Scoring]) -> tuple[int, Scoring]:
    """Return which image decides for its study, and its scoring with each finding's strongest from any image."""
    if len(images) == 1:
        return 0, images[0]
    deciding = max(range(len(images)), key=lambda index: _severity(images[index]))
    findings: dict[FindingName, FindingScore] = {}
    for image in images:
        for name, found in image.findings.items():
            other = findings.get(name, found)
            findings[name] = FindingScore(max(found.score, other.score), found.flagged or other.flagged)
    first = images[deciding]
    return deciding, Scoring(
        first.model, first.outcome, first.score, first.threshold, first.rule, first.reason, findings
    )


def columns_of(cases: Sequence[Case]) -> Columns:
    return Columns(
        np.array([case.label is not None and case.label.abnormal for case in cases], bool),
        np.array([case.scoring.score for case in cases], float),
        np.array([case.scoring.flagged for case in cases], bool),
    )


def group_of(traits: Traits, grouping: Grouping) -> str:
    if grouping is not Grouping.AGE:
        return getattr(traits, grouping) or UNKNOWN
    if traits.age is None:
        return UNKNOWN
    return _BAND_NAMES[sum(traits.age >= from_age for from_age, _ in AGE_BANDS if from_age)]


def groups_of(cases: Sequence[Case], grouping: Grouping) -> dict[str, NDArray[np.intp]]:
    """Return the positions of each group's cases. Ages come in their order, the rest by name, and unknown last."""
    rows = defaultdict(list)
    for position, case in enumerate(cases):
        rows[group_of(case.traits, grouping)].append(position)
    names = sorted(rows, key=lambda name: (name == UNKNOWN, name))
    if grouping is Grouping.AGE:
        names = [name for name in (*_BAND_NAMES, UNKNOWN) if name in rows]
    return {name: np.array(rows[name]) for name in names}


def _severity(image: Scoring) -> tuple[bool, float, bool]:
    if image.score is None:
        return False, -1, image.outcome is Outcome.NOT_ANALYSED
    return image.flagged, image.score, True
