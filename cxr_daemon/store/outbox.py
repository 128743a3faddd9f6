"""Messages on their way: one queue for each destination, in order within a study."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.records import Image, Message
from cxr_daemon.store.database import NOW, Database, wake
from cxr_daemon.store.leases import Leases, claim_statement, proof, still_held
from cxr_daemon.store.schema import images, outbox

STUDY_FORMATS = ("oru", "fhir")
"""Each message in these formats replaces the one before it for its study."""

_other = outbox.alias("other")
_SAME_LINE = (_other.c.study_uid == outbox.c.study_uid) & (_other.c.destination == outbox.c.destination)
_WAITING = (outbox.c.state == "pending") & (outbox.c.destination == sa.bindparam("name"))
_FIRST_IN_LINE = ~sa.exists().where(_SAME_LINE, _other.c.state == "pending", _other.c.id < outbox.c.id)
_ADD = outbox.insert().values(state="pending", created_at=NOW, available_at=NOW)
_CLAIM = claim_statement(outbox, _WAITING, _FIRST_IN_LINE)
_NEXT_DUE = (
    sa.select(outbox.c.available_at - NOW).where(_WAITING, _FIRST_IN_LINE).order_by(outbox.c.available_at).limit(1)
)
_FINISH = (
    outbox.update().where(still_held(outbox)).values(claim=None, node=None, available_at=NOW + sa.bindparam("delay"))
)
_SHOWN = [column for column in outbox.c if column.name != "payload"]


@dataclass(frozen=True)
class Queue:
    destination: str
    pending: int
    failed: int
    oldest_pending_at: float | None
    last_delivered_at: float | None
    last_error: str | None


def topic(destination: str) -> str:
    return f"outbox:{destination}"


def add(connection: sa.Connection, image: Image, destination: str, message: Message) -> None:
    row = {"image_id": image.id, "destination": destination, "study_uid": image.header.study_uid[:200]}
    connection.execute(_ADD, {**row, "format": message.format, "message_id": message.id, "payload": message.payload})
    wake(connection, topic(destination))


def claim(leases: Leases, destination: str) -> AbstractContextManager[Any]:
    return leases.claim(outbox, _CLAIM, name=destination)


def next_due(database: Database, destination: str) -> float | None:
    """Seconds until a message can be claimed, or None if none waits."""
    with database.read() as connection:
        return connection.scalar(_NEXT_DUE, {"name": destination})


def finish(
    database: Database, row: Any, state: str, error: str | None = None, delay: float = 0, refused: bool = False
) -> None:
    values = {"state": state, "last_error": error, "delay": delay, "refusals": row.refusals + refused}
    with database.write() as connection:
        connection.execute(_FINISH, proof(row) | values)


def retry(database: Database, destination: str | None = None) -> int:
    """Queue failed messages again, and end the back-off of waiting ones."""
    chosen = outbox.c.destination == destination if destination else sa.true()
    return _requeue(database, chosen & outbox.c.state.in_(("failed", "pending")))


def resend(database: Database, accession: str, destination: str | None = None) -> int:
    """Queue an order's messages again, as the same bytes, if retention has left them."""
    chosen = outbox.c.destination == destination if destination else sa.true()
    of_order = outbox.c.image_id.in_(sa.select(images.c.id).where(images.c.accession == accession))
    return _requeue(database, chosen & of_order & (sa.func.length(outbox.c.payload) > 0))


def _requeue(database: Database, chosen: sa.ColumnElement[bool]) -> int:
    """A message that a later one has overtaken stays back: it could clear a flag, or revive a withdrawn one."""
    mine, theirs = images.alias("mine"), images.alias("theirs")
    later = sa.exists().where(
        _SAME_LINE,
        _other.c.id > outbox.c.id,
        _other.c.format == outbox.c.format,
        mine.c.id == outbox.c.image_id,
        theirs.c.id == _other.c.image_id,
        sa.case(
            (outbox.c.format.in_(STUDY_FORMATS), mine.c.study_id == theirs.c.study_id), else_=mine.c.id == theirs.c.id
        ),
    )
    with database.write() as connection:
        connection.execute(outbox.update().where(chosen, outbox.c.state == "failed", later).values(state="superseded"))
        again = outbox.update().where(chosen, outbox.c.claim.is_(None), (outbox.c.state == "pending") | ~later)
        names = connection.scalars(
            again.values(state="pending", refusals=0, available_at=NOW).returning(outbox.c.destination)
        ).all()
        for name in set(names):
            wake(connection, topic(name))
    return len(names)


def queues(database: Database, configured: list[str]) -> list[Queue]:
    """Every configured destination, and any other that still has messages."""
    unsent = outbox.c.state.in_(("pending", "failed"))
    totals = sa.select(outbox.c.destination, outbox.c.state, sa.func.count().label("count"), sa.func.min(outbox.c.id))
    rows = {
        (row[0], row[1]): row
        for row in database.rows(totals.where(unsent).group_by(outbox.c.destination, outbox.c.state))
    }
    found = []
    for name in dict.fromkeys([*configured, *(name for name, _ in rows)]):
        ours = outbox.c.destination == name
        pending, failed = rows.get((name, "pending")), rows.get((name, "failed"))
        errors = sa.select(outbox.c.last_error).where(ours, unsent, outbox.c.last_error.is_not(None))
        found.append(
            Queue(
                name,
                pending[2] if pending else 0,
                failed[2] if failed else 0,
                database.value(sa.select(outbox.c.created_at).where(outbox.c.id == pending[3])) if pending else None,
                database.value(
                    sa.select(sa.func.max(outbox.c.available_at)).where(ours, outbox.c.state == "delivered")
                ),
                database.value(errors.order_by(outbox.c.available_at.desc()).limit(1)),
            )
        )
    return found


def troubled(database: Database, limit: int) -> list[Any]:
    """The newest messages that failed, or that wait after an error."""
    query = sa.select(*_SHOWN, images.c.accession, images.c.study_id).join(images)
    query = query.where(outbox.c.state.in_(("pending", "failed")), outbox.c.last_error.is_not(None))
    return database.rows(query.order_by(outbox.c.id.desc()).limit(limit))


def of_images(database: Database, image_ids: list[int]) -> list[Any]:
    return database.rows(sa.select(*_SHOWN).where(outbox.c.image_id.in_(image_ids)).order_by(outbox.c.id))
