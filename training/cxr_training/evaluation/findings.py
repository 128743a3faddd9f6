"""The figures of each finding: how well it is recognised, and how well it is located."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cxr_daemon.domain.findings import CATALOGUE, Finding, FindingName, Region
from cxr_daemon.inference import Analyser
from cxr_daemon.labels.case import Lesion
from cxr_daemon.labels.measures import Estimate, auc, rates, share
from cxr_training.evaluation.alterations import HARMLESS
from cxr_training.evaluation.measure import Result, analyse


@dataclass(frozen=True)
class FindingSummary:
    """The figures of one finding, on the chests where it is labelled."""

    present: int
    absent: int
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    located: int
    """How many chests have a box for the finding, and were flagged with it."""
    peak_in_box: Estimate | None
    """The share of those whose strongest peak lies inside such a box."""


def finding_summaries(name: FindingName, chests: Sequence[Result]) -> dict[str, FindingSummary]:
    """Summarise a finding within each source and split that has it."""
    groups = defaultdict(list)
    for result in chests:
        if name in result.case.findings:
            groups[f"{result.case.source} ({result.case.split})".strip()].append(result)
    summaries = {group: _summarise(name, results) for group, results in sorted(groups.items())}
    return {group: summary for group, summary in summaries.items() if summary.present}


def side_figures(analyser: Analyser, sample: Sequence[Result]) -> dict[str, Estimate | None]:
    """Measure how often a flag's strongest region has a side, and how often mirroring the picture swaps that side."""
    named = [result for result in sample if _sided_regions(result)]
    mirrored = analyse(analyser, [result.case for result in named], "Sides", HARMLESS["mirrored"])
    # With no header, a region gets a side only if the picture is taken for unmirrored. So any side here is swapped.
    swapped = [any(region.side for region in _sided_regions(result)) for result in mirrored]
    return {
        "given": share(np.array([_sided_regions(result)[0].side is not None for result in named], bool)),
        "swapped when the picture is mirrored": share(np.array(swapped, bool)),
    }


def _sided_regions(result: Result) -> list[Region]:
    findings = [finding for finding in result.verdict.findings if CATALOGUE[finding.name].has_side]
    return [region for finding in findings for region in finding.regions]


def _summarise(name: FindingName, results: Sequence[Result]) -> FindingSummary:
    findings = [_finding(result, name) for result in results]
    present = np.array([result.case.findings[name] for result in results])
    scores = np.array([finding.score for finding in findings])
    measured = rates(present, scores, np.array([finding.flagged for finding in findings]))
    hits = []
    for result, finding in zip(results, findings, strict=True):
        boxes = [lesion for lesion in result.case.lesions if lesion.finding == name]
        if boxes and finding.regions:
            hits.append(any(_holds(box, finding.regions[0].peak) for box in boxes))
    return FindingSummary(
        present=int(present.sum()),
        absent=int((~present).sum()),
        auc=auc(present, scores),
        sensitivity=measured.sensitivity,
        specificity=measured.specificity,
        located=len(hits),
        peak_in_box=share(np.array(hits, bool)),
    )


def _finding(result: Result, name: FindingName) -> Finding:
    """Give the result's entry for a finding. A refused chest has one without a score."""
    unscored = Finding(name, np.nan, np.nan, flagged=False)
    return next((finding for finding in result.verdict.findings if finding.name == name), unscored)


def _holds(box: Lesion, point: tuple[float, float]) -> bool:
    return box.left <= point[0] <= box.right and box.top <= point[1] <= box.bottom
