"""Splits that keep each patient, and each copy of a file, on one side."""

from collections import Counter, defaultdict
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from cxr_daemon.errors import LabelError, UnusableImage
from cxr_daemon.imaging.dicomfile import is_raster, read_header
from cxr_daemon.inference.bundle import sha256
from cxr_daemon.intake.header import text_of
from cxr_daemon.labels.case import Case

_SHARES = {"train": 0.7, "val": 0.15, "test": 0.15}


def assign_splits(cases: list[Case]) -> list[Case]:
    """Keep the splits that are given, and deal out the rest by patient, class by class.

    The deal follows the files' contents and no seed: every member of an ensemble, and its evaluation, must share it.
    """
    if all(case.split for case in cases):
        _refuse_leaks(cases)
        return cases
    dealt: dict[str, Counter[str]] = defaultdict(Counter)
    split_of: dict[Case, str] = {}
    for group in _groups(cases):
        counts = dealt[group[0].label]
        split = _given(group) or min(_SHARES, key=lambda name: counts[name] / _SHARES[name])
        counts[split] += len(group)
        split_of |= dict.fromkeys(group, split)
    return [replace(case, split=split_of[case]) for case in cases]


def _refuse_leaks(cases: list[Case]) -> None:
    by_patient = defaultdict(list)
    for case in cases:
        by_patient[case.patient or case.path].append(case)
    for group in by_patient.values():
        _given(group)


def _given(group: list[Case]) -> str:
    given = [case for case in group if case.split]
    for case in given:
        if case.split != given[0].split:
            raise LabelError(
                f"{case.origin}: this patient is in {case.split} here and in {given[0].split} at {given[0].origin}"
            )
    return given[0].split if given else ""


def _groups(cases: list[Case]) -> list[list[Case]]:
    contents = {case: sha256(case.path) for case in cases}
    cases = sorted(cases, key=lambda case: (contents[case], case.path.name))
    linked = DisjointSet(range(len(cases)))
    first: dict[tuple[str, str], int] = {}
    for index, case in enumerate(cases):
        for key in (("patient", case.patient or _dicom_patient(case)), ("content", contents[case])):
            if key[1]:
                linked.merge(index, first.setdefault(key, index))
    return [[cases[index] for index in group] for group in sorted(map(sorted, linked.subsets()))]


def _dicom_patient(case: Case) -> str:
    """Read the Patient ID as the daemon does. A file that it cannot read is named when its picture is needed."""
    if is_raster(case.path):
        return ""
    try:
        with case.path.open("rb") as file:
            return text_of(read_header(file)[0], "PatientID")
    except UnusableImage:
        return ""
