"""A site's table of past studies: accession numbers, each with its report's text or with ready labels."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.labels import Label, LabelledBy, overruled
from cxr_daemon.domain.thresholds import patient_class_in
from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import NOT_FRONTAL, class_of, plain
from cxr_daemon.labels.csv_file import Row
from cxr_daemon.labels.finding_columns import read_findings, read_presence
from cxr_daemon.quality.pilot.times import is_day_first, read_time
from cxr_daemon.quality.reports import Labeller
from cxr_daemon.quality.reports.table import COLUMNS, read_reports
from cxr_daemon.quality.validation.report import Unused

_COLUMNS = COLUMNS | {
    "label": ("label", "abnormal"),
    "patient_class": ("patient class", "patient type"),
    "arrived": ("arrived", "arrived at", "arrival", "arrival time", "study date time", "exam time", "completed"),
    "reported": ("reported", "reported at", "report time", "report date time", "signed"),
    **{plain(name): (str(name),) for name in FindingName},
}
_LABEL_COLUMNS = {"report", "label", *map(plain, FindingName)}
_TIMES = ("arrived", "reported")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """A row that names a study to score."""

    number: int
    accession: str
    label: Label | None
    """None only in a table that has no labels at all."""
    patient_class: str = ""
    arrived: float | None = None
    reported: float | None = None


class _UnusableRow(Exception):
    """The reason holds nothing of the row's own text."""


def read_entries(path: Path, labeller: Labeller, day_first: bool | None = None) -> tuple[list[Entry], list[Unused]]:
    """Read a pilot's table: the rows that can be used, one for each study, and the rest."""
    rows = read_reports(path, _COLUMNS, ("accession",))
    if day_first is None:
        day_first = is_day_first(row.get(name, "") for _, row in rows for name in _TIMES)
    if day_first is None:
        raise LabelError(f"{path} has dates such as 03/04/2026 that read two ways: add --day-first or --month-first")
    by_accession = defaultdict(list)
    unused = []
    for number, row in rows:
        arrived, reported = (_time(row, name, day_first, f"{path}, row {number}") for name in _TIMES)
        try:
            accession, label = _accession(row["accession"]), _label(row, labeller)
        except _UnusableRow as error:
            unused.append(Unused(number, row["accession"], str(error)))
        else:
            patient_class = patient_class_in(row.get("patient_class", ""))
            by_accession[accession].append(Entry(number, accession, label, patient_class, arrived, reported))
    entries = []
    for first, *repeats in by_accession.values():
        if all(entry.label == first.label for entry in repeats):
            entries.append(first)
            reason = "an earlier row has the same accession number and labels"
        else:
            repeats.append(first)
            reason = "another row has the same accession number and other labels"
        unused += [Unused(entry.number, entry.accession, reason) for entry in repeats]
    return entries, unused


def _time(row: Row, column: str, day_first: bool, origin: str) -> float | None:
    cell = row.get(column, "")
    if plain(cell) in ("", "na", "null", "none", "nan"):
        return None
    try:
        return read_time(cell, day_first)
    except (ValueError, OverflowError) as error:
        raise LabelError(
            f"{origin}: {column} is {cell[:40]!r}; write a date and a time, as in 2026-03-04 14:05, or drop the column"
        ) from error


def _accession(cell: str) -> str:
    if not cell:
        raise _UnusableRow("the row has no accession number")
    if _ROUNDED.fullmatch(cell):
        raise _UnusableRow("a spreadsheet has rounded the accession number; export the column as text")
    if len(cell) > 64 or not cell.isprintable() or set(cell) & set("*?\\"):
        raise _UnusableRow("the accession number is too long, or has a character that would match other studies")
    return cell


def _label(row: Row, labeller: Labeller) -> Label | None:
    """Label a row. Its ready labels overrule its report."""
    if not _LABEL_COLUMNS & row.keys():
        return None
    try:
        findings = read_findings(row, (), "")
    except LabelError as error:
        raise _UnusableRow("a finding's cell is not 1, 0 or empty") from error
    abnormal = _ready_label(row.get("label", ""))
    if abnormal is False and any(findings.values()):
        raise _UnusableRow("the label is normal, but a finding is marked present")
    read = labeller.label(row.get("report", ""))
    is_all_absent = len(findings) == len(FindingName) and not row.get("report")
    if abnormal is not None or any(findings.values()) or is_all_absent:
        return overruled(read.label, Label(bool(abnormal), LabelledBy.TABLE, findings))
    if read.label:
        return replace(read.label, findings={**read.label.findings, **findings})
    if row.get("report"):
        raise _UnusableRow(read.reason)
    raise _UnusableRow("the row has neither a report nor a label")


def _ready_label(cell: str) -> bool | None:
    """Say whether a label means abnormal. It may be a class, a finding, or a yes or no."""
    name = class_of(cell)
    if name and name != NOT_FRONTAL:
        return name != "normal"
    if plain(cell) in map(plain, FindingName):
        return True
    try:
        return read_presence(cell)
    except ValueError as error:
        raise _UnusableRow("the label is not normal, abnormal, 1, 0 or a class") from error
