"""The one transaction that ends a job: the result, its study's state and the outgoing messages."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.records import Header, Image, Message, words
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import outbox
from cxr_daemon.store.database import NOW, Database, dialect_insert
from cxr_daemon.store.images import to_image, verdict_columns
from cxr_daemon.store.leases import proof, still_held
from cxr_daemon.store.schema import images, jobs, search_terms, studies

HEAD_START = 4 * 3600
"""On the worklist, a score of 1 counts as much as this many seconds of waiting."""

_END_JOB = jobs.delete().where(still_held(jobs))
_STANDING = sa.select(images).where(images.c.study_id.is_not(None), ~images.c.withdrawn).order_by(images.c.id)
_SAME_UID = _STANDING.where(images.c.sop_instance_uid == sa.bindparam("uid"))
_OF_STUDY = _STANDING.where(images.c.study_id == sa.bindparam("study"))
_SET_IMAGE = images.update().where(images.c.id == sa.bindparam("image"))
_SET_RESULT = _SET_IMAGE.values(analysed_at=NOW)
_SET_STUDY = studies.update().where(studies.c.id == sa.bindparam("study"))
_LOCK_STUDY = sa.select(studies).where(studies.c.key == sa.bindparam("key")).with_for_update()


@dataclass
class Study:
    id: int
    received_at: float
    state: str | None
    announced: dict[str, str]


@contextlib.contextmanager
def settle(database: Database, job: Any) -> Iterator["Ledger | None"]:
    """Yields None if the claim has lapsed and the job is another worker's."""
    with database.write() as connection:
        yield Ledger(connection) if connection.execute(_END_JOB, proof(job)).rowcount else None


class Ledger:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def study(self, image: Image) -> Study:
        """The image's study, made if it is new, and locked until the transaction ends."""
        key = {"key": image.header.study_key}
        add_study, _ = _inserts(self._connection.dialect.name)
        row = self._connection.execute(add_study, {**key, "received_at": image.received_at}).first()
        row = row or self._connection.execute(_LOCK_STUDY, key).one()
        return Study(row.id, row.received_at, row.state, row.announced or {})

    def same_uid(self, header: Header) -> list[Image]:
        """The standing results under this SOP Instance UID."""
        return [to_image(row) for row in self._connection.execute(_SAME_UID, {"uid": header.sop_instance_uid})]

    def standing(self, study: Study) -> list[Image]:
        return [to_image(row) for row in self._connection.execute(_OF_STUDY, {"study": study.id})]

    def record(self, image: Image) -> None:
        assert image.verdict
        kept = {name: getattr(image, name) for name in ("study_id", "report_id", "sent_to", "thumbprint")}
        self._connection.execute(_SET_RESULT, {"image": image.id, **kept, **verdict_columns(image.verdict)})
        _, add_terms = _inserts(self._connection.dialect.name)
        if terms := _terms(image.header):
            self._connection.execute(add_terms, [{"term": term, "study_id": image.study_id} for term in terms])

    def discard(self, image: Image) -> None:
        self._connection.execute(images.delete().where(images.c.id == image.id))

    def withdraw(self, image: Image) -> None:
        self._connection.execute(_SET_IMAGE, {"image": image.id, "withdrawn": True})

    def save(self, study: Study, deciding: Image | None) -> None:
        """A study whose state changes counts as unread again."""
        verdict = deciding.verdict if deciding else None
        state = verdict.outcome if verdict else None
        head_start = HEAD_START * (verdict.score or 0) if verdict and state == Outcome.FLAGGED else 0
        values = {
            "study": study.id,
            "image_id": deciding.id if deciding else None,
            "state": state,
            "label": verdict.label if verdict else None,
            "rank_at": study.received_at - head_start,
            "announced": study.announced,
        }
        self._connection.execute(_SET_STUDY, values | ({"is_read": False} if state != study.state else {}))

    def send(self, image: Image, destination: str, messages: Iterable[Message]) -> None:
        for message in messages:
            outbox.add(self._connection, image, destination, message)


@functools.cache
def _inserts(dialect: str) -> tuple[sa.Executable, sa.Executable]:
    return (
        dialect_insert(dialect, studies).on_conflict_do_nothing().returning(studies),
        dialect_insert(dialect, search_terms).on_conflict_do_nothing(),
    )


def _terms(header: Header) -> set[str]:
    return {word[:64] for word in words(f"{header.patient_name} {header.patient_id} {header.accession}")[:32]}
