"""A validation in a few lines for a terminal, and as JSON for programs."""

import dataclasses
from collections.abc import Iterator

from cxr_daemon.domain.findings import CATALOGUE
from cxr_daemon.labels.measures import Rates, decimal, percent, points, signed
from cxr_daemon.quality.validation.assessment import FEW_CASES, Assessment, Figures
from cxr_daemon.quality.validation.cases import Grouping
from cxr_daemon.quality.validation.comparison import Comparison
from cxr_daemon.quality.validation.proposals import Proposal
from cxr_daemon.quality.validation.report import Validation


def lines(validation: Validation) -> Iterator[str]:
    if validation.unused:
        yield f"Left out of every figure: {len(validation.unused)}."
        yield from (f"  {row.number}, {row.name}: {row.reason}" for row in validation.unused)
        yield ""
    if not validation.assessments:
        yield "Too few cases: no study has a result yet."
    for assessment in validation.assessments:
        first, *rest = _assessment_lines(assessment)
        yield from (first, *(f"  {line}" for line in rest), "")
    for comparison in validation.comparisons:
        first, *rest = _comparison_lines(comparison)
        yield from (first, *(f"  {line}" for line in rest), "")
    yield from validation.cautions


def as_json(validation: Validation) -> Iterator[dict[str, object]]:
    """Yield an object for each model."""
    for assessment in validation.assessments:
        overall, proposal = assessment.overall, assessment.proposal
        at_threshold: dict[str, object] = dict.fromkeys(
            ("threshold", "sensitivity_at_threshold", "specificity_at_threshold")
        )
        if proposal.plans:
            whole_site = dataclasses.asdict(proposal.plans[0])
            at_threshold = {
                "threshold": proposal.plans[0].rules[0].rule.threshold,
                "sensitivity_at_threshold": whole_site["proposed"]["sensitivity"],
                "specificity_at_threshold": whole_site["proposed"]["specificity"],
            }
        yield {
            "model": assessment.model,
            "abnormal": overall.positives,
            "normal": overall.negatives,
            "unscored": overall.unscored,
            "enough_cases": not overall.are_few,
            "auc": dataclasses.asdict(overall)["auc"],
            **dataclasses.asdict(overall.rates),
            "wanted_sensitivity": proposal.sensitivity,
            **at_threshold,
            **{key: value for key, value in dataclasses.asdict(assessment).items() if key not in ("overall", "roc")},
            "unused": [dataclasses.asdict(row) for row in validation.unused],
            "comparisons": [
                dataclasses.asdict(each) for each in validation.comparisons if each.candidate == assessment.model
            ],
        }


def duration(seconds: float) -> str:
    if seconds < 120 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 72 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.1f} days"


def _assessment_lines(assessment: Assessment) -> Iterator[str]:
    overall = assessment.overall
    if not overall.positives + overall.negatives:
        yield f"Model {assessment.model}: no study has a label."
        yield "Too few cases. `cxr-daemon thresholds shares` and the page show what each threshold would flag."
        return
    yield f"Model {assessment.model}: {overall.positives} abnormal and {overall.negatives} normal. Intervals are 95%."
    yield f"As it flagged them: {_figures(overall)}."
    for group in assessment.groups.get(Grouping.VIEW, ()):
        yield f"View {group.name}, {group.positives} and {group.negatives}: {_figures(group)}."
    for finding in assessment.findings:
        if finding.figures and finding.positives:
            yield f"{finding.figures.name.capitalize()}, in {finding.positives}: {_figures(finding.figures)}."
    for reason, count in assessment.unscored_reasons.items():
        yield f"No score, so missed if abnormal: {reason} ({count})."
    for waits in assessment.waits[:2]:
        medians = f"{duration(waits.first_come.median)} first come first served, {duration(waits.ours.median)}"
        yield f"Median wait of {waits.name} studies: {medians} in the worklist's order."
    if overall.are_few:
        yield f"Too few cases to rely on these figures: it takes {FEW_CASES} of each kind."
    yield from _proposal_lines(assessment.proposal)


def _proposal_lines(proposal: Proposal) -> Iterator[str]:
    if proposal.reason:
        yield proposal.reason
    for plan in proposal.plans:
        if plan.name == proposal.recommended:
            rules = "; ".join(f"{each.rule.threshold} for {each.rule.name}" for each in plan.rules)
            yield f"Proposed for a sensitivity of {proposal.sensitivity:.0%}: {rules}."
            yield f"Cross-validated, that gives {_rates(plan.proposed)}."


def _comparison_lines(comparison: Comparison) -> Iterator[str]:
    studies = f"{comparison.abnormal} abnormal and {comparison.normal} normal studies"
    yield f"{comparison.candidate} against {comparison.live}, on the same {studies}:"
    yield f"AUC {signed(comparison.auc)}."
    yield f"Sensitivity {points(comparison.sensitivity)}, specificity {points(comparison.specificity)}."
    for name, gain in comparison.finding_aucs.items():
        yield f"AUC for {CATALOGUE[name].words} {signed(gain)}."
    found, missed = len(comparison.newly_found), len(comparison.newly_missed)
    yield f"Abnormal studies that it newly finds: {found}. That it newly misses: {missed}."


def _figures(figures: Figures) -> str:
    return f"{_rates(figures.rates)}, AUC {decimal(figures.auc)}"


def _rates(rates: Rates) -> str:
    return f"sensitivity {percent(rates.sensitivity)}, specificity {percent(rates.specificity)}"
