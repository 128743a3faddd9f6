"""A site's table of reports."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_daemon.errors import LabelError
from cxr_daemon.labels.csv_file import Row, read_rows

COLUMNS = {
    "accession": ("accession", "accession number", "accession no", "accession num", "accession nr", "acc"),
    "report": ("report", "report text", "text", "radiology report", "report body"),
}


def read_reports(
    path: Path, columns: Mapping[str, Sequence[str]] = COLUMNS, required: Sequence[str] = ("accession", "report")
) -> list[tuple[int, Row]]:
    """Read all rows at once, so that a bad one stops a command before it starts its work."""
    if rows := list(read_rows(path, columns, required)):
        return rows
    raise LabelError(f"{path} has no rows under its header")
