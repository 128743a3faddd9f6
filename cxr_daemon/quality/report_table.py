"""A site's table of reports: accession numbers, each with the report's text."""

from collections.abc import Iterator
from pathlib import Path

from cxr_daemon.labels.csv_file import Row, read_rows

COLUMNS = {
    "accession": ("accession", "accession number", "accession no", "accession num", "accession nr", "acc"),
    "report": ("report", "report text", "text", "radiology report", "report body"),
}


def read_reports(path: Path) -> Iterator[tuple[int, Row]]:
    return read_rows(path, COLUMNS, ("accession", "report"))
