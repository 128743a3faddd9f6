"""Templates, and the words and formats that they use."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from cxr_daemon.domain.findings import CATALOGUE, FindingName
from cxr_daemon.domain.verdict import UNSPECIFIED
from cxr_daemon.reporting import wording
from cxr_daemon.web import reasons

_PATIENT_CLASSES = {
    "E": "Emergency",
    "I": "Inpatient",
    "O": "Outpatient",
    "P": "Preadmit",
    "R": "Recurring",
    "B": "Obstetrics",
    "U": "",
    "N": "",
}


def person(name: str) -> str:
    """Write a DICOM name as "Family, Given", for each of the name's scripts, which DICOM separates with "="."""
    groups = (group.split("^") for group in name.split("="))
    shown = (", ".join(filter(None, (family, " ".join(filter(None, rest))))) for family, *rest in groups)
    return "=".join(shown).rstrip("=") or "No name"


def reading_in_words(label: str, findings: Mapping[FindingName, bool]) -> str:
    """Say what a reader has seen: the findings, and the class if it adds to them."""
    present = ", ".join(entry.words for name, entry in CATALOGUE.items() if findings.get(name))
    if not present:
        return wording.CLASS_NAMES[label]
    if label == UNSPECIFIED:
        return present
    return f"{wording.CLASS_NAMES[label]}, with {present}"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _age(time: datetime) -> str:
    """Say how long ago a time was."""
    minutes = int((datetime.now(UTC) - time).total_seconds() // 60)
    if minutes < 1:
        return "< 1 min"
    if minutes < 120:
        return f"{minutes} min"
    if minutes < 48 * 60:
        return f"{minutes // 60} h"
    return f"{minutes // 1440} d"


def _clock(time: datetime | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
    if time is None:
        return "-"
    return time.astimezone().strftime(pattern)


def _hour(digits: str) -> str:
    """Write a DICOM time as hours and minutes."""
    if not digits:
        return ""
    return f"{digits[:2]}:{digits[2:4] or '00'}"


def _years(age: float | None) -> str:
    if age is None:
        return ""
    if age < 2:
        return f"{int(age * 12)} mo"
    return f"{int(age)} y"


def _share(part: float, whole: float) -> str:
    if not whole:
        return "-"
    return f"{part / whole:.0%}"


def _seconds(value: float | None) -> str:
    if value is None:
        return "-"
    if value < 100:
        return f"{value:.2f} s"
    return f"{value / 60:.0f} min"


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("cxr_daemon.web"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {
    "STATES": wording.STATES,
    "WITHDRAWALS": wording.WITHDRAWALS,
    "CLASS_NAMES": wording.CLASS_NAMES,
    "FINDING_NAMES": {name: entry.words for name, entry in CATALOGUE.items()},
    "reading_in_words": reading_in_words,
    "NOTICE": wording.NOTICE,
    "not_looked_for": wording.not_looked_for,
}
_environment.filters |= {
    "person": person,
    "age": _age,
    "clock": _clock,
    "day": wording.iso_date,
    "hour": _hour,
    "years": _years,
    "share": _share,
    "seconds": _seconds,
    "choices": lambda names: [(name, _sentence(text)) for name, text in names.items()],
    "plain": reasons.plain,
    "advice": reasons.advice,
    "patient_class": lambda code: _PATIENT_CLASSES.get(code, code),
    "sentence": _sentence,
    "count": lambda number: f"{number:,}",
}


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_environment.get_template(f"{template}.html").render(page=template, **values), status)
