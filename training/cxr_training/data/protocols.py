"""Other ways to divide the same cases: a paper's protocol, or with whole sources left out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cxr_daemon.errors import LabelError
from cxr_daemon.labels.case import Case, plain
from cxr_daemon.labels.table import read_split
from cxr_training.runs import Plan

_PROTOCOL_CLASSES = {"three_class": ("covid19", "viral_pneumonia", "normal"), "two_class": ("covid19", "normal")}


def by_protocol(cases: Sequence[Case], protocol: str) -> list[Case]:
    """The protocol's classes, split as the column of its name says; without that column, as they are."""
    column = plain(protocol)
    kept = [case for case in cases if case.label in _PROTOCOL_CLASSES[protocol] and case.columns.get(column) != ""]
    return [replace(case, split=read_split(case.columns.get(column, case.split), case.origin)) for case in kept]


def require_sources(cases: Sequence[Case], sources: Iterable[str]) -> None:
    """Refuse a source that no case has, since it is probably misspelt."""
    known = sorted({case.source for case in cases} - {""})
    for source in sources:
        if source not in known:
            raise LabelError(f"no image has the source {source!r}; the sources are: {', '.join(known) or 'none'}")


def without_sources(cases: Sequence[Case], sources: Sequence[str]) -> list[Case]:
    require_sources(cases, sources)
    return [case for case in cases if case.source not in sources]


def as_trained(cases: Sequence[Case], plan: Plan) -> list[Case]:
    """The cases, and their splits, as a run saw them."""
    kept = [case for case in cases if case.source not in plan.left_out]
    return by_protocol(kept, plan.recipe.protocol) if plan.recipe.family == "paper" else kept
