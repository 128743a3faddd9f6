"""The form of an audit entry's detail.

A detail that concerns patients begins with the daemon's own numbers for them: `study 3`, `study 3, image 7`,
`studies 3 4` or `images 7 8`. A remark may follow a colon.
"""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

SEARCH = "search"
"""The one action whose remark can name a patient: it holds what was typed."""

_NUMBERED = re.compile(r"(?:(?:study|studies|images?)\b(?: \d{1,18})* ?(?:, )?)+(?:: |$)")
_GROUP = re.compile(r"(stud|image)\w*((?: \d+)*)")


class Kind(StrEnum):
    STUDY = "study"
    IMAGE = "image"


class Subject(NamedTuple):
    """A study or an image that an entry concerns."""

    kind: Kind
    number: int


def about(kind: Kind, numbers: Iterable[int], remark: str = "") -> str:
    """Write the detail for several studies or images."""
    plural = {Kind.STUDY: "studies", Kind.IMAGE: "images"}[kind]
    detail = " ".join([plural, *map(str, numbers)])
    if remark:
        return f"{detail}: {remark}"
    return detail


def subjects(detail: str) -> list[Subject]:
    """Return what a detail names by number."""
    found = []
    for stem, numbers in _GROUP.findall(detail.removesuffix(remark(detail))):
        kind = {"stud": Kind.STUDY, "image": Kind.IMAGE}[stem]
        found += [Subject(kind, int(number)) for number in numbers.split()]
    return list(dict.fromkeys(found))


def remark(detail: str) -> str:
    """Return a detail without the numbers at its beginning."""
    if numbered := _NUMBERED.match(detail):
        return detail[numbered.end() :]
    return detail
