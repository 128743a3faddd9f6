"""Users, their sessions, and writing the audit trail. Passwords and tokens are stored only as hashes."""

import hashlib
import secrets
from dataclasses import dataclass, field

import sqlalchemy as sa

from cxr_daemon.domain.audit import subjects
from cxr_daemon.store.database import NOW, Database, insert, upsert
from cxr_daemon.store.schema import audit, audit_subjects, blind_readers, sessions, users

LINK_ROLE = "link"
"""The role of a session that is good only for being exchanged, once, for an admin's. `demo` makes one."""

_RECORD = audit.insert().values(at=NOW)


@dataclass(frozen=True)
class User:
    name: str
    role: str
    password_hash: str = field(repr=False)


@dataclass(frozen=True)
class Session:
    user_name: str
    role: str
    seconds_left: float
    """How long it lasts if its user does nothing more."""
    reads_blind: bool
    """Whether its user has chosen blind mode."""


@dataclass(frozen=True)
class FailedSignIn:
    user_name: str
    address: str


def save_user(database: Database, name: str, role: str, password_hash: str) -> None:
    """Make an account or set its password anew. That ends the user's sessions, tokens and lock-out."""
    with database.write() as transaction:
        upsert(transaction, users, {"name": name, "role": role, "password_hash": password_hash, "saved_at": NOW})
        transaction.execute(sessions.delete().where(sessions.c.user_name == name))


def remove_user(database: Database, name: str) -> bool:
    """Remove an account and its sessions. Returns False if there was neither."""
    with database.write() as transaction:
        transaction.execute(blind_readers.delete().where(blind_readers.c.user_name == name))
        ended = transaction.execute(sessions.delete().where(sessions.c.user_name == name)).rowcount
        return bool(transaction.execute(users.delete().where(users.c.name == name)).rowcount + ended)


def user(database: Database, name: str) -> User | None:
    for row in database.rows(sa.select(users).where(users.c.name == name)):
        return User(row.name, row.role, row.password_hash)
    return None


def all_users(database: Database) -> list[tuple[str, str]]:
    """Return each account's name and role."""
    return [(row.name, row.role) for row in database.rows(sa.select(users).order_by(users.c.name))]


def set_blind(database: Database, name: str, is_blind: bool) -> None:
    """Remember whether a user reads in blind mode, so that the next sign-in shows no result either."""
    with database.write() as transaction:
        if is_blind:
            upsert(transaction, blind_readers, {"user_name": name})
        else:
            transaction.execute(blind_readers.delete().where(blind_readers.c.user_name == name))


def open_session(database: Database, name: str, role: str, lifetime: float, idles_out: bool = True) -> str:
    """Start a session and return its token."""
    token = secrets.token_urlsafe(32)
    values = {"token_hash": _hashed(token), "user_name": name, "role": role, "expires_at": NOW + lifetime}
    if idles_out:
        values["active_at"] = NOW
    database.change(sessions.insert().values(values))
    return token


def session(database: Database, token: str, idle_limit: float, touch: bool) -> Session | None:
    """Return a token's session if it is live. `touch` counts this as activity."""
    ours = sessions.c.token_hash == _hashed(token)
    idle = sa.func.coalesce(NOW - sessions.c.active_at, 0).label("idle")
    lifetime = (sessions.c.expires_at - NOW).label("lifetime")
    is_blind = sa.exists().where(blind_readers.c.user_name == sessions.c.user_name).label("is_blind")
    for row in database.rows(
        sa.select(sessions, idle, lifetime, is_blind).where(ours, lifetime > 0, idle < idle_limit)
    ):
        idle_for = row.idle
        if touch and idle_for > idle_limit / 100:
            database.change(sessions.update().where(ours).values(active_at=NOW))
            idle_for = 0
        seconds_left = row.lifetime
        if row.active_at is not None:
            seconds_left = min(seconds_left, idle_limit - idle_for)
        return Session(row.user_name, row.role, seconds_left, bool(row.is_blind))
    return None


def close_session(database: Database, token: str) -> str | None:
    """End a session, and return its user's name if there was one."""
    ours = sessions.c.token_hash == _hashed(token)
    with database.write() as transaction:
        name = transaction.scalar(sa.select(sessions.c.user_name).where(ours))
        transaction.execute(sessions.delete().where(ours))
    return name


def record(database: Database, name: str, address: str, action: str, detail: str = "") -> None:
    """Add an entry to the audit trail. `domain.audit` describes the detail, which names patients only by number."""
    values = {"user_name": name, "address": address, "action": action, "detail": detail}
    with database.write() as transaction:
        entry = insert(transaction, _RECORD, values)
        if named := subjects(detail):
            transaction.execute(audit_subjects.insert(), [{"audit_id": entry, **each._asdict()} for each in named])


def failed_sign_ins(database: Database, seconds: float) -> list[FailedSignIn]:
    """Return the recent failures, without those that came before their account got its present password."""
    has_new_password = sa.exists().where(users.c.name == audit.c.user_name, users.c.saved_at >= audit.c.at)
    query = sa.select(audit.c.user_name, audit.c.address).where(
        audit.c.action == "sign_in_failed", audit.c.at > NOW - seconds, ~has_new_password
    )
    return [FailedSignIn(*row) for row in database.rows(query)]


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
