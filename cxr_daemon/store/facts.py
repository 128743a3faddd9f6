"""Small things that all hosts share: values by kind and subject, and whose turn a scheduled job is."""

import hashlib
from typing import Any

import sqlalchemy as sa

from cxr_daemon.store.database import NOW, Database, lock, upsert
from cxr_daemon.store.schema import facts, schedule


def take_turn(database: Database, job: str, interval: float) -> bool:
    """Return True for one caller in each interval, whichever host it is on."""
    # A turn that lies more than an interval ahead was set before the clock stepped back.
    not_due = schedule.c.due_at.between(NOW, NOW + interval + 1)
    with database.write() as transaction:
        lock(transaction, f"turn {job}")
        if transaction.scalar(sa.select(sa.exists().where(schedule.c.name == job, not_due))):
            return False
        upsert(transaction, schedule, {"name": job, "due_at": NOW + interval})
    return True


def digest(uid: str) -> str:
    """Shorten a UID to a form that can be kept after its patient is erased."""
    return hashlib.sha256(uid.encode()).hexdigest()[:24]


def put(database: Database, kind: str, subject: str, value: Any) -> None:
    """Store a value that JSON can hold."""
    with database.write() as transaction:
        upsert(transaction, facts, {"kind": kind, "subject": subject, "at": NOW, "value": value})


def get(database: Database, kind: str, subject: str) -> Any:
    """Return one value, or None."""
    return database.value(sa.select(facts.c.value).where(facts.c.kind == kind, facts.c.subject == subject))


def expire(database: Database, kind: str, seconds: float) -> None:
    """Remove the values of one kind that were last put more than so long ago."""
    database.change(facts.delete().where(facts.c.kind == kind, facts.c.at < NOW - seconds))


def of_kind(database: Database, kind: str) -> dict[str, Any]:
    """Return the values of one kind, by subject."""
    query = sa.select(facts.c.subject, facts.c.value).where(facts.c.kind == kind).order_by(facts.c.subject)
    return dict(map(tuple, database.rows(query)))


def times(database: Database, kind: str) -> dict[str, float]:
    """Return when each value of one kind was last put, by subject."""
    return dict(map(tuple, database.rows(sa.select(facts.c.subject, facts.c.at).where(facts.c.kind == kind))))


def keep_only(database: Database, kind: str, subjects: list[str]) -> None:
    database.change(facts.delete().where(facts.c.kind == kind, facts.c.subject.not_in(subjects)))
