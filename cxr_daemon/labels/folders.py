"""Cases from a folder for each class, as the Kaggle downloads come."""

import re
from pathlib import Path

from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import Case, class_of, split_of

_NOT_IMAGES = {".csv", ".db", ".ini", ".json", ".md", ".pdf", ".txt", ".xls", ".xlsx", ".xml", ".zip"}
_SKIPPED = {"masks", "lung masks", "infection masks", "__macosx", "dicomdir"}
_KERMANY = re.compile(r"(person\d+)_(bacteria|virus)_|((?:NORMAL2-)?IM-\d+)-")
"""Kermany's file names hold the patient and, in the PNEUMONIA folder, the cause."""


def read_folders(root: Path) -> list[Case]:
    return [_case(path, root) for path in sorted(root.rglob("*")) if _is_image(path, root)]


def _is_image(path: Path, root: Path) -> bool:
    hidden = any(part.startswith(".") or part.casefold() in _SKIPPED for part in path.relative_to(root).parts)
    return path.is_file() and not hidden and path.suffix.casefold() not in _NOT_IMAGES


def _case(path: Path, root: Path) -> Case:
    inner_first = path.relative_to(root).parts[-2::-1]
    label = next(filter(None, map(class_of, inner_first)), None)
    if label is None:
        raise LabelError(f"{path} is in no folder named for a class, such as normal, covid19 or other_abnormal")
    named = _KERMANY.match(path.name)
    return Case(
        path=path,
        label="viral_pneumonia" if named and named[2] == "virus" and label == "other_abnormal" else label,
        origin=str(path),
        patient=f"{path.parent}/{named[1] or named[3]}" if named else "",
        split=next(filter(None, map(split_of, inner_first)), ""),
    )
