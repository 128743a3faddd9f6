"""Cases from a labels CSV."""

from pathlib import Path

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.errors import LabelError
from cxr_daemon.inference.manifest import CLASSES
from cxr_daemon.labels.case import NOT_FRONTAL, SPLITS, Case, class_of, plain, split_of
from cxr_daemon.labels.csv_file import Row, read_rows
from cxr_daemon.labels.finding_columns import read_findings, read_lesions

_COLUMNS = {
    "file": ("file", "path", "filename", "filepath", "image"),
    "label": ("label", "class", "finding"),
    "patient": ("patient", "patientid", "group"),
    **{plain(name): (str(name),) for name in ("split", "boxes", *FindingName)},
}
_UNLABELLED = ("todo", "unknown")
"""Cohen's words for an image that has no finding yet."""
_LATERAL = ("l", "ll", "rl", "lateral")


def read_table(path: Path) -> list[Case]:
    rows = read_rows(path, _COLUMNS, ("file", "label"))
    return [_case(row, f"{path}, row {number}", path.parent) for number, row in rows if _wanted(row)]


def _wanted(row: Row) -> bool:
    return plain(row.get("modality", "")) != "ct" and plain(row["label"]) not in _UNLABELLED


def _case(row: Row, origin: str, folder: Path) -> Case:
    label = NOT_FRONTAL if plain(row.get("view", "")) in _LATERAL else class_of(row["label"])
    if label is None:
        raise LabelError(f"{origin}: the label {row['label']!r} is not one of {', '.join([*CLASSES, NOT_FRONTAL])}")
    lesions = read_lesions(row.get("boxes", ""), origin)
    return Case(
        path=_file(row["file"], origin, folder, folder / row.get("folder", "")),
        label=label,
        origin=origin,
        patient=row.get("patient", ""),
        split=read_split(row.get("split", ""), origin),
        source=row.get("source", ""),
        view=row.get("view", "").upper(),
        lung_mask=_file(row["lungmask"], origin, folder) if row.get("lungmask") else None,
        findings=read_findings(row, lesions, origin),
        lesions=lesions,
        labelled_by=plain(row.get("labelledby", "")),
        columns=row,
    )


def read_split(word: str, origin: str) -> str:
    split = split_of(word) if word else ""
    if split is None:
        raise LabelError(f"{origin}: the split {word!r} is not one of {', '.join(SPLITS)}")
    return split


def _file(name: str, origin: str, *folders: Path) -> Path:
    for folder in folders:
        path = folder / name.replace("\\", "/")
        if path.is_file():
            return path
    raise LabelError(f"{origin}: there is no file {name!r} (paths start from {folders[0]})")


def once_each(cases: list[Case]) -> list[Case]:
    first: dict[Path, Case] = {}
    for case in cases:
        twin = first.setdefault(case.path, case)
        if (twin.label, twin.findings, twin.split) != (case.label, case.findings, case.split):
            raise LabelError(f"{case.origin}: {case.path.name} has another label or split at {twin.origin}")
    return list(first.values())
