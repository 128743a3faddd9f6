"""How well a model does on a site's own labelled cases."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import NOT_FRONTAL
from cxr_daemon.labels.measures import Estimate, percent, wilson
from cxr_daemon.labels.table import once_each, read_table
from cxr_daemon.store import statistics
from cxr_daemon.store.database import Database

LEAST_CASES = 30
"""Of each kind. With fewer, an interval around 90% is over 20 points wide."""


@dataclass(frozen=True)
class Case:
    model: str
    label: str
    outcome: str
    score: float | None


@dataclass(frozen=True)
class Assessment:
    model: str
    abnormal: int
    normal: int
    unscored: int
    enough_cases: bool
    sensitivity: Estimate | None
    specificity: Estimate | None
    wanted_sensitivity: float
    threshold: float | None
    sensitivity_at_threshold: Estimate | None
    specificity_at_threshold: Estimate | None


def from_feedback(database: Database) -> list[Case]:
    rows = statistics.judged(database)
    live = [Case(row.model, row.label, row.outcome, row.score) for row in rows]
    silent = (row for row in rows if row.candidate_model not in (None, row.model))
    return live + [Case(row.candidate_model, row.label, row.candidate_outcome, row.candidate_score) for row in silent]


def read_labels(path: Path) -> dict[Path, str]:
    table = path / "labels.csv" if path.is_dir() else path
    if not (labels := {case.path: case.label for case in once_each(read_table(table)) if case.label != NOT_FRONTAL}):
        raise LabelError(f"{table} labels no frontal chest")
    return labels


def assess(cases: list[Case], wanted_sensitivity: float) -> list[Assessment]:
    """One for each model: scores of different models do not share a scale."""
    by_model = defaultdict(list)
    for case in cases:
        by_model[case.model].append(case)
    return [_assess(model, group, wanted_sensitivity) for model, group in by_model.items()]


def _assess(model: str, cases: list[Case], wanted: float) -> Assessment:
    """An image that got no score raised no flag, so it counts as missed if it is abnormal."""
    ill, well = ([case for case in cases if (case.label == "normal") == normal] for normal in (False, True))
    enough = min(len(ill), len(well)) >= LEAST_CASES
    threshold = _threshold([case.score or 0 for case in ill], wanted) if enough else None
    return Assessment(
        model=model,
        abnormal=len(ill),
        normal=len(well),
        unscored=sum(case.score is None for case in cases),
        enough_cases=enough,
        sensitivity=wilson(sum(case.outcome == "flagged" for case in ill), len(ill)),
        specificity=wilson(sum(case.outcome != "flagged" for case in well), len(well)),
        wanted_sensitivity=wanted,
        threshold=threshold,
        sensitivity_at_threshold=wilson(sum((case.score or 0) >= threshold for case in ill), len(ill))
        if threshold
        else None,
        specificity_at_threshold=wilson(sum((case.score or 0) < threshold for case in well), len(well))
        if threshold
        else None,
    )


def _threshold(scores: list[float], wanted: float) -> float | None:
    """The highest that flags the wanted share, rounded down so that it can be typed."""
    needed = math.ceil(round(wanted * len(scores), 9))
    return min(math.floor(sorted(scores, reverse=True)[needed - 1] * 1e4) / 1e4, 0.9999) or None


def in_words(report: Assessment) -> str:
    wanted = f"a sensitivity of {report.wanted_sensitivity:.0%}"
    lines = [
        f"Model {report.model}: {report.abnormal} abnormal and {report.normal} normal images.",
        f"{report.unscored} got no score, and count as not flagged. Intervals are 95%.",
        f"As it flagged them: {_both(report.sensitivity, report.specificity)}.",
    ]
    if not report.enough_cases:
        lines.append(f"Too few cases to rely on, or to choose a threshold: it takes {LEAST_CASES} of each kind.")
    elif report.threshold is None:
        lines.append(f"No threshold reaches {wanted}: too many abnormal images have no score.")
    else:
        lines += [
            f"For {wanted}, set under [model]:  threshold = {report.threshold}",
            f"With it: {_both(report.sensitivity_at_threshold, report.specificity_at_threshold)}.",
            "It was chosen on these cases, so confirm it on new ones.",
        ]
    return "\n  ".join(lines)


def _both(sensitivity: Estimate | None, specificity: Estimate | None) -> str:
    return f"sensitivity {percent(sensitivity)}, specificity {percent(specificity)}"
