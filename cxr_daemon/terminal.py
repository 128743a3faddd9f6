"""Tables for a terminal, in which users' text stays text."""

import sys
from collections.abc import Iterable


def printable(text: str) -> str:
    """Replace what a terminal would obey, and not show, with question marks."""
    return "".join(char if char.isprintable() else "?" for char in text)


def print_table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a table whose cells stay text: neither Rich's markup nor a terminal's escapes get through."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(title, overflow="fold") for title in titles), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for row in rows:
        table.add_row(*(Text(_cell_text(cell)) for cell in row))
    console = Console()
    if not sys.stdout.isatty():
        console.width = 240
    console.print(table)


def _cell_text(cell: object) -> str:
    if cell is None:
        return ""
    return printable(str(cell))
