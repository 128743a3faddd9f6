"""Scheduled jobs' turns, and what they found. All hosts share both."""

from typing import Any

import sqlalchemy as sa

from cxr_daemon.store.database import NOW, Database, dialect_insert, upsert
from cxr_daemon.store.schema import findings, schedule


def take_turn(database: Database, job: str, interval: float) -> bool:
    """True for one caller in each interval, whichever host it is on."""
    with database.write() as connection:
        turn = dialect_insert(connection.dialect.name, schedule).values(name=job, due_at=NOW + interval)
        turn = turn.on_conflict_do_update(
            index_elements=["name"], set_={"due_at": NOW + interval}, where=schedule.c.due_at <= NOW
        )
        return connection.execute(turn.returning(schedule.c.name)).first() is not None


def put(database: Database, kind: str, subject: str, value: Any) -> None:
    with database.write() as connection:
        upsert(connection, findings, {"kind": kind, "subject": subject, "at": NOW, "value": value})


def of_kind(database: Database, kind: str) -> dict[str, Any]:
    query = sa.select(findings.c.subject, findings.c.value).where(findings.c.kind == kind).order_by(findings.c.subject)
    return dict(map(tuple, database.rows(query)))


def keep_only(database: Database, kind: str, subjects: list[str]) -> None:
    database.change(findings.delete().where(findings.c.kind == kind, findings.c.subject.not_in(subjects)))
