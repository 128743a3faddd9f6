"""Writing a validation to a folder: the page, a table of its cases, the rows that were not used, and the proposal."""

from collections.abc import Iterator
from pathlib import Path

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.errors import StoreError
from cxr_daemon.labels.csv_file import write_rows
from cxr_daemon.quality.validation.cases import Case, Grouping, group_of
from cxr_daemon.quality.validation.page import render
from cxr_daemon.quality.validation.proposal_file import write_proposal
from cxr_daemon.quality.validation.report import Validation

PAGE, CASES, UNUSED = "report.html", "cases.csv", "unused.csv"
_LABELS = {True: "abnormal", False: "normal"}


def write_folder(validation: Validation, folder: Path, identify: bool) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / PAGE).write_text(render(validation, identify), "utf-8")
        _write_cases(validation, folder / CASES, identify)
        _write_unused(validation, folder / UNUSED, identify)
        write_proposal(validation.assessments, folder)
    except OSError as error:
        raise StoreError(f"cannot write to {folder}: {error.strerror}") from error


def _write_cases(validation: Validation, path: Path, identify: bool) -> None:
    """Write a row for each study and model. Ages are in bands and there are no dates, since either can identify."""
    cases = [case for own in validation.cases.values() for case in own]
    identity = []
    if identify:
        identity = list(dict.fromkeys(name for case in cases for name in case.identity))
    titles = ["case", *identity, "model", "outcome", "score", "threshold", "threshold_rule", "reason"]
    titles += ["label", "labelled_by", *Grouping, "minutes_to_report"]
    titles += [f"{name}{suffix}" for name in FindingName for suffix in ("", "_score", "_flagged")]
    write_rows(path, titles, (_cells(case, identity) for case in cases))


def _cells(case: Case, identity: list[str]) -> Iterator[object]:
    scoring, label = case.scoring, case.label
    yield case.number
    yield from (case.identity.get(name) for name in identity)
    yield from (scoring.model, scoring.outcome, _rounded(scoring.score), scoring.threshold, scoring.rule)
    yield scoring.reason
    if label:
        yield from (_LABELS[label.abnormal], label.labelled_by)
    else:
        yield from (None, None)
    yield from (group_of(case.traits, grouping) for grouping in Grouping)
    if case.arrived and case.reported:
        yield round((case.reported - case.arrived) / 60)
    else:
        yield None
    for name in FindingName:
        if label and name in label.findings:
            yield int(label.findings[name])
        else:
            yield None
        if found := scoring.findings.get(name):
            yield from (_rounded(found.score), int(found.flagged))
        else:
            yield from (None, None)


def _rounded(score: float | None) -> float | None:
    if score is None:
        return None
    return round(score, 6)


def _write_unused(validation: Validation, path: Path, identify: bool) -> None:
    if not validation.unused:
        path.unlink(missing_ok=True)
    elif identify:
        write_rows(path, ["row", "name", "reason"], ((row.number, row.name, row.reason) for row in validation.unused))
    else:
        write_rows(path, ["row", "reason"], ((row.number, row.reason) for row in validation.unused))
