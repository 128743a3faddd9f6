"""Users, sessions and the audit trail. Passwords and tokens are stored only as hashes."""

import hashlib
import secrets
from typing import Any

import sqlalchemy as sa

from cxr_daemon.store.database import NOW, Database, upsert
from cxr_daemon.store.schema import audit, sessions, users

LINK_ROLE = "link"
"""Of a session that is good only for being exchanged, once, for an admin's. `demo` makes one."""


def save_user(database: Database, name: str, role: str, password_hash: str) -> None:
    """Also ends the user's sessions and tokens."""
    with database.write() as connection:
        upsert(connection, users, {"name": name, "role": role, "password_hash": password_hash})
        connection.execute(sessions.delete().where(sessions.c.user_name == name))


def remove_user(database: Database, name: str) -> bool:
    with database.write() as connection:
        ended = connection.execute(sessions.delete().where(sessions.c.user_name == name)).rowcount
        return bool(connection.execute(users.delete().where(users.c.name == name)).rowcount + ended)


def user(database: Database, name: str) -> Any | None:
    return next(iter(database.rows(sa.select(users).where(users.c.name == name))), None)


def all_users(database: Database) -> list[Any]:
    return database.rows(sa.select(users.c.name, users.c.role).order_by(users.c.name))


def open_session(database: Database, name: str, role: str, lifetime: float, idles_out: bool = True) -> str:
    token = secrets.token_urlsafe(32)
    values = {"token_hash": _hashed(token), "user_name": name, "role": role, "expires_at": NOW + lifetime}
    database.change(sessions.insert().values(**values, active_at=NOW if idles_out else None))
    return token


def session(database: Database, token: str, idle_limit: float, touch: bool) -> Any | None:
    """The session if it is live. `touch` counts this as activity."""
    ours = sessions.c.token_hash == _hashed(token)
    idle = sa.func.coalesce(NOW - sessions.c.active_at, 0).label("idle")
    rows = database.rows(sa.select(sessions, idle).where(ours, sessions.c.expires_at > NOW, idle < idle_limit))
    if rows and touch and rows[0].idle > idle_limit / 100:
        database.change(sessions.update().where(ours).values(active_at=NOW))
    return rows[0] if rows else None


def close_session(database: Database, token: str) -> None:
    database.change(sessions.delete().where(sessions.c.token_hash == _hashed(token)))


def record(database: Database, name: str, address: str, action: str, detail: str = "") -> None:
    """`detail` names studies and images by their numbers here, never a patient."""
    database.change(audit.insert().values(at=NOW, user_name=name, address=address, action=action, detail=detail))


def recent(database: Database, action: str, seconds: float) -> list[Any]:
    return database.rows(
        sa.select(audit.c.user_name, audit.c.address).where(audit.c.action == action, audit.c.at > NOW - seconds)
    )


def trail(database: Database, before: int | None, limit: int) -> list[Any]:
    return database.rows(
        sa.select(audit).where(audit.c.id < (before or 1 << 62)).order_by(audit.c.id.desc()).limit(limit)
    )


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
