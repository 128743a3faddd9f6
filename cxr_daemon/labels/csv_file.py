"""CSV files, read as people and spreadsheets save them, and written so that a spreadsheet runs nothing in them."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import plain

Row = dict[str, str]
Lines = Iterator[tuple[int, list[str]]]

_HEADER_WITHIN = 100
"""How many rows may stand above the header."""
_END = "\x1a"
"""A row that is put after the last. If it is not read as one, a quotation mark was left open."""


def read_rows(path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> Iterator[tuple[int, Row]]:
    """Yield each row under the header, with its number as a spreadsheet shows it.

    `columns` gives the titles that each column may have. A column that it does not list is named by its title, in lower
    case and without punctuation. The header is the first row that has the required columns, with whichever separator
    shows them. Empty rows and repeats of the header are passed over.
    """
    name_of = {plain(title): name for name, titles in columns.items() for title in titles}
    text = _text(path)
    for separator in ",;\t|":
        lines = _lines(path, text, separator)
        if titles := _find_header(lines, name_of, required):
            header = _names(titles, name_of)
            _refuse_twins(path, header, titles, columns)
            return _rows(path, lines, header, titles)
    wanted = " and ".join(f"one {name} column ({', '.join(columns[name])})" for name in required)
    raise LabelError(f"{path} has no header row with {wanted}")


def write_rows(path: Path, titles: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Save a table as a file."""
    with path.open("w", encoding="utf-8", newline="") as file:
        write_table(file, titles, rows)


def write_table(file: TextIO, titles: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table in which every string stays text."""
    writer = csv.writer(file)
    writer.writerow(titles)
    writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from reading a cell as a formula, whichever separator it splits by."""
    if not isinstance(cell, str):
        return cell
    cell = " ".join(cell.replace(";", " ").split())
    if cell.lstrip('"').startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise LabelError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except OSError as error:
        raise LabelError(f"cannot read {path}: {error.strerror}") from error


def _lines(path: Path, text: str, separator: str) -> Lines:
    source = itertools.chain(io.StringIO(text.rstrip(_END)), [_END])
    number = 0
    try:
        for number, cells in enumerate(csv.reader(source, delimiter=separator, skipinitialspace=True), start=1):
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise LabelError(f"{path}, row {number}: a quotation mark is opened and never closed")
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise LabelError(f"{path}, row {number + 1}: {error}; is a quotation mark left open?") from error


def _find_header(lines: Lines, name_of: Mapping[str, str], required: Sequence[str]) -> list[str] | None:
    try:
        for _, cells in itertools.islice(lines, _HEADER_WITHIN):
            if set(required) <= set(_names(cells, name_of)):
                return cells
    except LabelError:  # the quotation marks may pair up with another separator
        pass
    return None


def _names(titles: list[str], name_of: Mapping[str, str]) -> list[str]:
    return [name_of.get(plain(title), plain(title)) for title in titles]


def _refuse_twins(path: Path, header: list[str], titles: list[str], columns: Iterable[str]) -> None:
    for name in columns:
        if header.count(name) > 1:
            twins = " and ".join(repr(title) for title, each in zip(titles, header, strict=True) if each == name)
            raise LabelError(f"{path}: {twins} could each be the {name} column; rename one")


def _rows(path: Path, lines: Lines, header: list[str], titles: list[str]) -> Iterator[tuple[int, Row]]:
    first_title = plain(titles[0])
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise LabelError(f"{path}, row {number}: more cells than columns; quote a value that holds a separator")
        if not any(cells):
            continue
        if plain(cells[0]) == first_title and list(map(plain, cells)) == list(map(plain, titles)):
            continue
        yield number, dict(zip(header, cells + [""] * len(header), strict=False))
