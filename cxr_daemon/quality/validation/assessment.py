"""The figures of one model on a site's own cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cxr_daemon.domain.findings import CATALOGUE, FindingName
from cxr_daemon.labels.measures import Estimate, Rates, Scores, auc, rates, share
from cxr_daemon.quality.validation.cases import UNKNOWN, Case, Columns, Grouping, columns_of, groups_of
from cxr_daemon.quality.validation.proposals import Proposal, propose
from cxr_daemon.quality.validation.replay import Waits, replay

FEW_CASES = 30
"""Of each kind. With fewer, an interval around 90% is over 20 points wide."""
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_CURVE_POINTS = 200


@dataclass(frozen=True)
class Figures:
    """How a model did on one group of studies, or on one finding."""

    name: str
    positives: int
    negatives: int
    unscored: int
    auc: Estimate | None
    rates: Rates

    @property
    def are_few(self) -> bool:
        return min(self.positives, self.negatives) < FEW_CASES


@dataclass(frozen=True)
class FindingFigures:
    name: FindingName
    positives: int
    study_flagged: Estimate | None
    """How many of the studies with this finding were flagged, under any name."""
    figures: Figures | None
    """None if the model does not look for it."""


@dataclass(frozen=True)
class CalibrationBin:
    score: float
    """The mean of its studies' scores."""
    studies: int
    abnormal: Estimate


@dataclass(frozen=True)
class FlagShares:
    """The share of the scored studies that each threshold would flag. This takes no labels."""

    thresholds: tuple[float, ...]
    groups: dict[str, list[float]]
    studies: dict[str, int]


@dataclass(frozen=True)
class Assessment:
    model: str
    overall: Figures
    findings: list[FindingFigures]
    groups: dict[Grouping, list[Figures]]
    labelled_by: dict[str, int]
    unscored_reasons: dict[str, int]
    roc: list[tuple[float, float]]
    """Points of 1 - specificity and sensitivity."""
    calibration: list[CalibrationBin]
    waits: list[Waits]
    proposal: Proposal
    flag_shares: FlagShares | None


def assess(model: str, cases: Sequence[Case], sensitivity: float) -> Assessment:
    """Work out every figure. Cases that have no label count only towards the share that each threshold would flag."""
    labelled = [case for case in cases if case.label]
    columns = columns_of(labelled)
    groups = {}
    for grouping in Grouping:
        rows = groups_of(labelled, grouping)
        if set(rows) - {UNKNOWN}:
            groups[grouping] = [_figures(name, columns.take(each)) for name, each in rows.items()]
    unscored = Counter(case.scoring.reason or "no reason was kept" for case in cases if case.scoring.score is None)
    return Assessment(
        model=model,
        overall=_figures("all studies", columns),
        findings=[found for name in FindingName if (found := _finding(name, labelled))],
        groups=groups,
        labelled_by=dict(Counter(case.label.labelled_by for case in cases if case.label)),
        unscored_reasons=dict(unscored.most_common()),
        roc=_roc(columns),
        calibration=_calibration(columns),
        waits=replay(labelled),
        proposal=propose(labelled, sensitivity),
        flag_shares=flag_shares(cases),
    )


def flag_shares(cases: Sequence[Case]) -> FlagShares | None:
    scored = [case for case in cases if case.scoring.score is not None]
    if not scored:
        return None
    scores = columns_of(scored).scores
    groups: dict[str, Scores] = {"all studies": scores}
    for grouping in (Grouping.VIEW, Grouping.DEVICE, Grouping.PATIENT_CLASS, Grouping.AGE):
        rows = groups_of(scored, grouping)
        if len(rows) > 1:
            groups |= {f"{grouping.words} {name}": scores[each] for name, each in rows.items()}
    return FlagShares(
        thresholds=_THRESHOLDS,
        groups={name: [float((each >= step).mean()) for step in _THRESHOLDS] for name, each in groups.items()},
        studies={name: len(each) for name, each in groups.items()},
    )


def finding_columns(name: FindingName, cases: Sequence[Case]) -> Columns:
    """Return the truth, score and flag of one finding, for the cases in which it is known."""
    truths, scores, flags = [], [], []
    for case in cases:
        if case.label and name in case.label.findings:
            score, flagged = case.scoring.findings.get(name, (np.nan, False))
            truths.append(case.label.findings[name])
            scores.append(score)
            flags.append(flagged)
    return Columns(np.array(truths, bool), np.array(scores, float), np.array(flags, bool))


def _figures(name: str, columns: Columns) -> Figures:
    positives = int(columns.positive.sum())
    return Figures(
        name=name,
        positives=positives,
        negatives=len(columns.positive) - positives,
        unscored=int(np.isnan(columns.scores).sum()),
        auc=auc(columns.positive, columns.scores),
        rates=rates(*columns),
    )


def _finding(name: FindingName, cases: Sequence[Case]) -> FindingFigures | None:
    columns = finding_columns(name, cases)
    if not len(columns.positive):
        return None
    flagged = [case.scoring.flagged for case in cases if case.label and case.label.findings.get(name)]
    figures = None
    if any(name in case.scoring.findings for case in cases):
        figures = _figures(CATALOGUE[name].words, columns)
    return FindingFigures(name, len(flagged), share(np.array(flagged, bool)), figures)


def _roc(columns: Columns) -> list[tuple[float, float]]:
    """Trace the curve. As sensitivity does, it stays below 1 if abnormal studies have no score."""
    scored = ~np.isnan(columns.scores)
    positives = np.sort(columns.scores[scored & columns.positive])
    negatives = np.sort(columns.scores[scored & ~columns.positive])
    if not len(positives) or not len(negatives):
        return []
    steps = np.unique(columns.scores[scored])[::-1]
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _CURVE_POINTS).round().astype(int))]
    false_alarms = 1 - negatives.searchsorted(steps) / len(negatives)
    found = (len(positives) - positives.searchsorted(steps)) / columns.positive.sum()
    return [(0.0, 0.0), *zip(false_alarms.tolist(), found.tolist(), strict=True)]


def _calibration(columns: Columns) -> list[CalibrationBin]:
    """Sort the studies by score into as many as ten bins of equal size, with twenty studies or more in each."""
    order = np.argsort(columns.scores)[: int((~np.isnan(columns.scores)).sum())]
    return [
        CalibrationBin(float(columns.scores[rows].mean()), len(rows), abnormal)
        for rows in np.array_split(order, min(max(len(order) // 20, 1), 10))
        if (abnormal := share(columns.positive[rows]))
    ]
