"""Compares the archive's recent studies with ours, and fetches what we lack.

Each study that has been compared leaves a note, so that the archive is asked about it again only when it has grown.
The notes hold digests of the UIDs.
"""

import threading
import time
from dataclasses import asdict, dataclass, field
from datetime import datetime

import structlog

from cxr_daemon.domain.orders import Purpose
from cxr_daemon.retrieval.archive import ArchivedStudy
from cxr_daemon.retrieval.client import RetrievalFailed
from cxr_daemon.retrieval.fetcher import Fetcher
from cxr_daemon.store import erasures, facts, images

log = structlog.get_logger()

_NOTES = "archive study"
_NOTES_KEPT = 35 * 86400


@dataclass
class Round:
    """What one comparison found."""

    studies: int = 0
    fetched: int = 0
    failed_studies: int = 0
    last_error: str | None = None
    is_complete: bool = True
    """False if the archive's cap on its answers may have hidden studies."""

    @property
    def trouble(self) -> str | None:
        if self.failed_studies:
            return f"{self.failed_studies} studies could not be fetched: {self.last_error}"
        if not self.is_complete:
            return "the archive caps its answers, and studies may be missing; raise its limit"
        return None


@dataclass
class _Note:
    first_seen: float
    next_look: float = 0
    object_count: int | None = None
    """The archive's count when nothing of the study was left to fetch."""
    seen: list[str] = field(default_factory=list)


def catch_up(fetcher: Fetcher, since: datetime, stop: threading.Event, look_again: bool = False) -> Round:
    """Fetch what we lack of the studies since a local time. `look_again` also compares those that seem unchanged.

    The oldest go first, so that a patient's earlier film is known by the time that a later one needs its prior.
    """
    studies, is_complete = fetcher.archive.studies_since(since)
    found = Round(len(studies), is_complete=is_complete)
    for study in filter(fetcher.archive.may_have_radiographs, reversed(studies)):
        key = facts.digest(study.header.study_uid)
        note = _Note(**facts.get(fetcher.database, _NOTES, key) or {"first_seen": time.time()})
        if not (look_again or _is_due(study, note)) or erasures.was_erased(fetcher.database, study.header.study_uid):
            continue
        try:
            _compare(fetcher, study, note, found)
        finally:
            # Without a count to go by, or after a failure, the waits between two looks double.
            note.next_look = 2 * time.time() - note.first_seen
            facts.put(fetcher.database, _NOTES, key, asdict(note))
        if stop.wait(fetcher.settings.pause_s):
            break
    facts.expire(fetcher.database, _NOTES, _NOTES_KEPT)
    return found


def _is_due(study: ArchivedStudy, note: _Note) -> bool:
    if study.object_count is not None and note.object_count is not None:
        return study.object_count != note.object_count
    return time.time() >= note.next_look


def _compare(fetcher: Fetcher, study: ArchivedStudy, note: _Note, found: Round) -> None:
    note.object_count, failure = None, None
    try:
        listed = fetcher.archive.radiographs(study, with_notes=True)
    except RetrievalFailed as error:
        listed, failure = [], error
    known = images.known_uids(fetcher.database, [each.sop_instance_uid for each in listed if each.sop_instance_uid])
    for each in listed:
        digest = facts.digest(each.sop_instance_uid or each.series_uid)
        if digest in note.seen:
            continue
        try:
            if each.sop_instance_uid not in known:
                fetcher.fetch(each, Purpose.CATCH_UP)
                found.fetched += 1
            note.seen.append(digest)
        except RetrievalFailed as error:
            failure = error
    if failure is None:
        note.object_count = study.object_count
        return
    found.failed_studies += 1
    found.last_error = str(failure)
    log.warning("study_not_fetched", reason=str(failure))
