"""Templates, and the words and formats that they use."""

from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from cxr_daemon.reporting import wording


def _person(name: str) -> str:
    """Family, Given; for each of the name's scripts, which DICOM separates with "="."""
    groups = (group.split("^") for group in name.split("="))
    shown = (", ".join(filter(None, (family, " ".join(filter(None, rest))))) for family, *rest in groups)
    return "=".join(shown).rstrip("=") or "No name"


def _age(time: datetime) -> str:
    minutes = int((datetime.now(UTC) - time).total_seconds() // 60)
    if minutes < 120:
        return f"{minutes} min" if minutes > 0 else "now"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // 1440} d"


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
    "NOTICE": wording.NOTICE,
}
_environment.filters |= {
    "person": _person,
    "age": _age,
    "clock": lambda time: time.astimezone().strftime("%Y-%m-%d %H:%M") if time else "-",
    "day": lambda digits: f"{digits[:4]}-{digits[4:6]}-{digits[6:]}" if digits else "",
    "sentence": lambda text: text[:1].upper() + text[1:],
    "share": lambda part, whole: f"{part / whole:.0%}" if whole else "-",
    "seconds": lambda value: "-" if value is None else f"{value:.2f} s" if value < 100 else f"{value / 60:.0f} min",
    "count": lambda number: f"{number:,}",
}


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_environment.get_template(f"{template}.html").render(page=template, **values), status)
