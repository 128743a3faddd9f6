"""What a study is held to show, and who says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from cxr_daemon.domain.findings import FindingName


class LabelledBy(StrEnum):
    RADIOLOGIST = "radiologist"
    TABLE = "table"
    """Ready labels that the site supplied."""
    MACHINE = "machine"
    """Made from the report's text, by rules."""


@dataclass(frozen=True)
class Label:
    abnormal: bool
    labelled_by: LabelledBy
    findings: Mapping[FindingName, bool] = field(default_factory=dict)
    """Only those that are known to be there or not."""


def overruled(machine: Label | None, given: Label | None) -> Label | None:
    """Let a person's label overrule a machine's. Where both say abnormal, the machine's adds its findings."""
    if given is None:
        return machine
    if not given.abnormal and not any(given.findings.values()):
        return Label(False, given.labelled_by, dict.fromkeys(FindingName, False))
    if machine and machine.abnormal:
        return Label(True, given.labelled_by, {**machine.findings, **given.findings})
    return Label(True, given.labelled_by, given.findings)
