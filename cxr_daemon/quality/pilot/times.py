"""Dates with times, as spreadsheets and hospital systems write them."""

import contextlib
import re
from collections.abc import Iterable
from datetime import datetime

_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)\b")
_DIGITS = re.compile(r"(\d{8})(\d{4}(?:\d\d(?:\.\d+)?)?(?:[+-]\d{4})?)")
_DATE_AND_CLOCK = re.compile(r"(.+?),?[ T]+(\d\d?:\d\d.*)")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")


def is_day_first(cells: Iterable[str]) -> bool | None:
    """Say whether dates such as 03/04/2026 start with the day. Return None if they do not settle it and it matters."""
    day_first = month_first = matters = False
    for cell in cells:
        if found := _DAY_AND_MONTH.match(cell):
            first, second = int(found[1]), int(found[3])
            day_first = day_first or first > 12 or found[2] == "."
            month_first = month_first or second > 12
            matters = matters or first != second
    if day_first == month_first and matters:
        return None
    return day_first


def read_time(cell: str, day_first: bool) -> float:
    """Return seconds since 1970. A time with no zone is in this machine's. Raise ValueError for anything else."""
    if digits := _DIGITS.fullmatch(cell):
        return datetime.fromisoformat(f"{digits[1]}T{digits[2]}").timestamp()
    parts = _DATE_AND_CLOCK.fullmatch(" ".join(cell.split()))
    if parts is None:
        raise ValueError(cell)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(f"{parts[1]}T{parts[2]}").timestamp()
    date = parts[1]
    if found := _DAY_AND_MONTH.fullmatch(date):
        month, day = found[1], found[3]
        if day_first:
            day, month = month, day
        year = int(found[4])
        if year < 100:
            year += 2000
        date = f"{year}-{month}-{day}"
    return datetime.combine(_parse(date, _DATES).date(), _parse(parts[2], _CLOCKS).time()).timestamp()


def _parse(text: str, formats: Iterable[str]) -> datetime:
    for each in formats:
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, each)
    raise ValueError(text)
