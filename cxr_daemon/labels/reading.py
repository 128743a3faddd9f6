"""From what the user names, a CSV or a folder, to labelled images."""

from pathlib import Path

from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import Case
from cxr_daemon.labels.folders import read_folders
from cxr_daemon.labels.table import once_each, read_table

_TABLES = ("labels.csv", "metadata.csv")


def read_labelled(data: Path) -> list[Case]:
    """Read a labels CSV, a folder that holds one, or a folder with a folder for each class."""
    if not data.is_dir():
        cases = read_table(data)
    elif table := next((data / name for name in _TABLES if (data / name).is_file()), None):
        cases = read_table(table)
    else:
        cases = read_folders(data)
    if not cases:
        raise LabelError(f"{data} holds no labelled images")
    return once_each(cases)
