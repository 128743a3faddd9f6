"""Two models on the same studies, case by case."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.labels.measures import Estimate, auc_gain, share_gain
from cxr_daemon.quality.validation.assessment import finding_columns
from cxr_daemon.quality.validation.cases import Case, columns_of


@dataclass(frozen=True)
class Comparison:
    """What the candidate gains over the live model, each at its own thresholds, with paired intervals."""

    live: str
    candidate: str
    abnormal: int
    normal: int
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    finding_aucs: dict[FindingName, Estimate]
    newly_found: list[int]
    """The numbers of the abnormal cases that only the candidate flags."""
    newly_missed: list[int]
    """The numbers of the abnormal cases that only the live model flags."""


def compare(live: Sequence[Case], candidate: Sequence[Case]) -> Comparison | None:
    """Compare two models on the labelled cases that both have seen, if there are any."""
    others = {case.number: case for case in candidate}
    live = [case for case in live if case.label and case.number in others]
    if not live:
        return None
    candidate = [others[case.number] for case in live]
    before, after = columns_of(live), columns_of(candidate)
    abnormal = before.positive
    normal = ~abnormal & ~np.isnan(before.scores) & ~np.isnan(after.scores)
    numbers = np.array([case.number for case in live])
    finding_aucs = {}
    for name in FindingName:
        old, new = finding_columns(name, live), finding_columns(name, candidate)
        if gain := auc_gain(old.positive, old.scores, new.scores):
            finding_aucs[name] = gain
    return Comparison(
        live=live[0].scoring.model,
        candidate=candidate[0].scoring.model,
        abnormal=int(abnormal.sum()),
        normal=int((~abnormal).sum()),
        auc=auc_gain(abnormal, before.scores, after.scores),
        sensitivity=share_gain(before.flagged[abnormal], after.flagged[abnormal]),
        specificity=share_gain(~before.flagged[normal], ~after.flagged[normal]),
        finding_aucs=finding_aucs,
        newly_found=numbers[abnormal & after.flagged & ~before.flagged].tolist(),
        newly_missed=numbers[abnormal & before.flagged & ~after.flagged].tolist(),
    )
