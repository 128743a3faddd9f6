"""Every figure of an evaluation, as plain records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import UNSPECIFIED
from cxr_daemon.inference import Analyser
from cxr_daemon.labels.case import Case
from cxr_daemon.labels.measures import Estimate, auc, rates
from cxr_training.errors import TrainingError
from cxr_training.evaluation import measure
from cxr_training.evaluation.findings import FindingSummary, finding_summaries, side_figures
from cxr_training.evaluation.measure import Result, share_of
from cxr_training.evaluation.metrics import calibration_error


@dataclass(frozen=True)
class Summary:
    """Of frontal chests. A refused abnormal chest counts as missed; the other figures are of analysed chests."""

    abnormal: int
    normal: int
    analysed: Estimate | None
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    true_flags_named: Estimate | None
    """The share of flagged abnormal chests that carry a finding or a named class."""
    healthy_named_covid: Estimate | None
    others_named_covid: Estimate | None
    """The share of abnormal chests that are named COVID-19, of those labelled otherwise."""
    calibration_error: float | None


@dataclass(frozen=True)
class Figures:
    model: str
    threshold: float
    by_split: dict[str, Summary]
    by_source: dict[str, Summary]
    by_view: dict[str, Summary]
    findings: dict[str, dict[str, FindingSummary]]
    not_looked_for: list[str]
    sides: dict[str, Estimate | None]
    other_images: int
    sample: int
    refused: dict[str, Estimate | None]
    outcomes_changed: dict[str, Estimate | None]
    lungs_test: dict[str, dict[str, Estimate | None]]


def evaluate(analyser: Analyser, cases: Sequence[Case], sample_size: int) -> tuple[Figures, list[Result]]:
    results = measure.analyse(analyser, cases, "Analysing")
    chests, others = [r for r in results if r.is_chest], [r for r in results if not r.is_chest]
    analysed = [result for result in chests if result.analysed]
    if not analysed:
        raise TrainingError(f"none of the {len(cases)} images in these splits was analysed as a frontal chest")
    sample = [analysed[index] for index in np.random.default_rng(0).permutation(len(analysed))[:sample_size]]
    reported = analyser.bundle.manifest.findings
    figures = Figures(
        model=analyser.bundle.id,
        threshold=analyser.threshold,
        by_split=_summaries(chests, lambda case: case.split),
        by_source=_summaries(chests, lambda case: case.source and f"{case.source} ({case.split})"),
        by_view=_summaries(chests, lambda case: case.view and f"{case.source} {case.view} ({case.split})".strip()),
        findings={name: finding_summaries(name, chests) for name in reported},
        not_looked_for=[name for name in FindingName if name not in reported],
        sides=side_figures(analyser, sample),
        other_images=len(others),
        sample=len(sample),
        refused={
            "not a frontal chest": share_of(others, lambda result: not result.analysed),
            **measure.spoiled_refused(analyser, [result.case for result in sample]),
        },
        outcomes_changed=measure.outcomes_changed(analyser, sample),
        lungs_test=measure.lungs_test(analyser.bundle, sample),
    )
    return figures, results


def _summaries(chests: Sequence[Result], key: Callable[[Case], str]) -> dict[str, Summary]:
    names = sorted({key(result.case) for result in chests} - {""})
    return {name: summarise([result for result in chests if key(result.case) == name]) for name in names}


def summarise(chests: Sequence[Result]) -> Summary:
    ill = [result for result in chests if result.abnormal]
    healthy = [result for result in chests if not result.abnormal and result.analysed]
    abnormal, scores = measure.scored(chests)
    measured = rates(*measure.as_arrays(chests))
    return Summary(
        abnormal=len(ill),
        normal=len(chests) - len(ill),
        analysed=share_of(chests, lambda result: result.analysed),
        auc=auc(abnormal, scores),
        sensitivity=measured.sensitivity,
        specificity=measured.specificity,
        true_flags_named=share_of([result for result in ill if result.flagged], _is_named),
        healthy_named_covid=share_of(healthy, _is_named_covid),
        others_named_covid=share_of([result for result in ill if result.case.label != "covid19"], _is_named_covid),
        calibration_error=calibration_error(abnormal, scores) if len(scores) else None,
    )


def _is_named(result: Result) -> bool:
    return bool(result.verdict.flagged_findings) or result.verdict.label != UNSPECIFIED


def _is_named_covid(result: Result) -> bool:
    return result.verdict.label == "covid19"
