"""Cases from a labels CSV."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.errors import LabelError
from cxr_daemon.inference.manifest import CLASSES
from cxr_daemon.labels.case import NOT_FRONTAL, SPLITS, Case, class_of, plain, split_of
from cxr_daemon.labels.finding_columns import read_findings, read_lesions

_COLUMNS = {
    "file": ("file", "path", "filename", "filepath", "image"),
    "label": ("label", "class", "finding"),
    "patient": ("patient", "patientid", "group"),
}
_COLUMN_OF = {alias: name for name, aliases in _COLUMNS.items() for alias in aliases}
_UNLABELLED = ("todo", "unknown")
"""Cohen's words for an image that has no finding yet."""
_LATERAL = ("l", "ll", "rl", "lateral")

Row = dict[str, str]


def read_table(path: Path) -> list[Case]:
    rows = ((f"{path}, row {number}", row) for number, row in _rows(path))
    return [_case(row, origin, path.parent) for origin, row in rows if _wanted(row)]


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    header, lines = _header(path)
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise LabelError(f"{path}, row {number}: more cells than columns; quote a value that holds a separator")
        if any(cells) and _names(cells) != header:
            yield number, dict(zip(header, cells + [""] * len(header), strict=False))


def _header(path: Path) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The first row that names a file and a label column, with whichever separator shows one; and the rows below."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise LabelError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    for separator in ",;\t|":
        lines = _lines(path, text, separator)
        for number, cells in lines:
            header = _names(cells)
            if {"file", "label"} <= set(header):
                _refuse_twins(header, cells, f"{path}, row {number}")
                return header, lines
    wanted = " and ".join(f"a {name} column ({', '.join(_COLUMNS[name])})" for name in ("file", "label"))
    raise LabelError(f"{path} has no header row with {wanted}")


def _lines(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise LabelError(f"{path}, row {reader.line_num}: {error}") from error


def _names(cells: list[str]) -> list[str]:
    return [_COLUMN_OF.get(plain(cell), plain(cell)) for cell in cells]


def _refuse_twins(header: list[str], cells: list[str], origin: str) -> None:
    for name in (*_COLUMNS, "split", "boxes", *map(plain, FindingName)):
        if header.count(name) > 1:
            twins = " and ".join(repr(cell) for cell, each in zip(cells, header, strict=True) if each == name)
            raise LabelError(f"{origin}: {twins} could each be the {name} column; rename one")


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
