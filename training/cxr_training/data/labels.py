"""From what the user names, a CSV or a folder, to cases with splits."""

from collections.abc import Iterable
from pathlib import Path

from cxr_daemon.inference.manifest import CLASSES, NORMAL
from cxr_training.data.case import NOT_FRONTAL, Case
from cxr_training.data.folders import read_folders
from cxr_training.data.splits import assign_splits
from cxr_training.data.table import read_table
from cxr_training.errors import TrainingError

_TABLES = ("labels.csv", "metadata.csv")


def read_cases(data: Path) -> list[Case]:
    if data.is_dir():
        table = next((data / name for name in _TABLES if (data / name).is_file()), None)
        cases = read_table(table) if table else read_folders(data)
    else:
        cases = read_table(data)
    if not cases:
        raise TrainingError(f"{data} holds no labelled images")
    return assign_splits(_once_each(cases))


def _once_each(cases: list[Case]) -> list[Case]:
    first: dict[Path, Case] = {}
    for case in cases:
        twin = first.setdefault(case.path, case)
        if (twin.label, twin.split) != (case.label, case.split):
            raise TrainingError(f"{case.origin}: {case.path.name} has another label or split at {twin.origin}")
    return list(first.values())


def chests(cases: Iterable[Case], *splits: str) -> list[Case]:
    return [case for case in cases if case.split in splits and case.label != NOT_FRONTAL]


def require_both(cases: Iterable[Case], split: str) -> list[Case]:
    """The split's chests, which must hold normal and abnormal ones."""
    found = chests(cases, split)
    normal = sum(case.label == NORMAL for case in found)
    if normal in (0, len(found)):
        raise TrainingError(
            f"the {split} split needs normal and abnormal chests: it has {normal} and {len(found) - normal}"
        )
    return found


def classes_in(cases: Iterable[Case]) -> tuple[str, ...]:
    present = {case.label for case in cases}
    return tuple(name for name in CLASSES if name in present)
