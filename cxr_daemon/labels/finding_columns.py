"""The columns of a labels file that say which findings an image has, and where."""

from collections.abc import Mapping

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import Lesion, plain

_PRESENT = ("yes", "y", "true", "present")
_ABSENT = ("no", "n", "false", "absent")
_UNKNOWN = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown", "uncertain")
_NUMBERS: dict[float, bool | None] = {1: True, 0: False, -1: None}
_BOX_NAMES: dict[str, FindingName | None] = {plain(name): name for name in FindingName} | {"other": None}


def read_findings(row: Mapping[str, str], lesions: tuple[Lesion, ...], origin: str) -> dict[FindingName, bool]:
    """Read the known findings from a row whose keys are plain column names. A box shows that its finding is present."""
    findings = {}
    for name in FindingName:
        cell = row.get(plain(name), "")
        try:
            present = read_presence(cell)
        except ValueError as error:
            raise LabelError(f"{origin}: {name} is {cell!r}; write 1, 0, or nothing if it is unknown") from error
        if any(lesion.finding == name for lesion in lesions):
            if present is False:
                raise LabelError(f"{origin}: {name} is marked absent, but it has a box")
            present = True
        if present is not None:
            findings[name] = present
    return findings


def read_presence(cell: str) -> bool | None:
    """Read a yes, a no or an unknown, and raise ValueError for anything else."""
    word = cell.casefold()
    if word in _UNKNOWN:
        return None
    if word in (*_PRESENT, *_ABSENT):
        return word in _PRESENT
    number = float(word.replace(",", "."))
    if number not in _NUMBERS:
        raise ValueError(cell)
    return _NUMBERS[number]


def read_lesions(cell: str, origin: str) -> tuple[Lesion, ...]:
    """Read boxes that are written as `finding left top right bottom`, and joined by semicolons."""
    return tuple(_lesion(text.strip(), origin) for text in cell.split(";") if text.strip())


def _lesion(text: str, origin: str) -> Lesion:
    name, *numbers = text.rsplit(maxsplit=4)
    try:
        left, top, right, bottom = (float(number.replace(",", ".")) for number in numbers)
    except ValueError as error:
        raise LabelError(f"{origin}: write the box {text!r} as: finding left top right bottom") from error
    if plain(name) not in _BOX_NAMES:
        raise LabelError(f"{origin}: the box {text!r} must name one of {', '.join(FindingName)} or other")
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise LabelError(f"{origin}: the box {text!r} must give left, top, right and bottom as shares from 0 to 1")
    return Lesion(_BOX_NAMES[plain(name)], left, top, right, bottom)
