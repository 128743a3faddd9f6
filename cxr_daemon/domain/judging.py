"""What a reader's answer says of a study, and whether it agrees with the model."""

from collections.abc import Mapping
from typing import NamedTuple

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import NORMAL, UNSPECIFIED, Verdict

Presence = Mapping[FindingName, bool]


class Judgement(NamedTuple):
    label: str
    findings: Presence
    agrees: bool


def judge(verdict: Verdict, label: str | None, stated: Presence) -> Judgement:
    """Complete a reader's answer, which has a class of its own or else agrees but for the stated findings.

    One who agrees confirms what the model says of each finding that it looks for. One who gives a class says nothing
    of the other findings, unless that class is `normal`.
    """
    said = {finding.name: finding.flagged for finding in verdict.findings}
    findings = dict(stated)
    if label is None:
        findings = said | findings
        label = _class_with(verdict, findings)
    elif label == NORMAL:
        findings = dict.fromkeys([*said, *stated], False)
    agrees = label == (verdict.label or NORMAL) and all(findings.get(name, was) == was for name, was in said.items())
    return Judgement(label, findings, agrees)


def _class_with(verdict: Verdict, findings: Presence) -> str:
    """Return the model's class, unless the reader has added a finding to none, or has rejected every one."""
    if any(findings.values()):
        return verdict.label or UNSPECIFIED
    if verdict.flagged_findings:
        return NORMAL
    return verdict.label or NORMAL
