"""From what the user names, a CSV or a folder, to cases with splits."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.errors import LabelError
from cxr_daemon.inference.manifest import CLASSES
from cxr_daemon.inference.pixels import Array
from cxr_daemon.labels.case import NOT_FRONTAL, Case
from cxr_daemon.labels.reading import read_labelled
from cxr_training.data.splits import assign_splits


def read_cases(data: Path) -> list[Case]:
    return assign_splits(read_labelled(data))


def chests(cases: Iterable[Case], *splits: str) -> list[Case]:
    return [case for case in cases if case.split in splits and case.label != NOT_FRONTAL]


def require_both(cases: Iterable[Case], split: str) -> list[Case]:
    """The split's chests, which must hold normal and abnormal ones."""
    found = chests(cases, split)
    normal = sum(case.label == NORMAL for case in found)
    if normal in (0, len(found)):
        raise LabelError(
            f"the {split} split needs normal and abnormal chests: it has {normal} and {len(found) - normal}"
        )
    return found


def labels_of(cases: Sequence[Case], name: FindingName) -> tuple[Array, Array]:
    """Say for each case whether a finding is labelled, and whether it is present."""
    known = np.array([name in case.findings for case in cases], bool)
    return known, np.array([case.findings.get(name, False) for case in cases], bool)


def classes_in(cases: Iterable[Case]) -> tuple[str, ...]:
    present = {case.label for case in cases}
    return tuple(name for name in CLASSES if name in present)
