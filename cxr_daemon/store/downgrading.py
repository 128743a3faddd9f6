"""Putting a database back to the copy that was made before its last migration.

The two formats differ, so tables are read as the databases describe them, and not from `schema`.
"""

from dataclasses import dataclass

import sqlalchemy as sa

from cxr_daemon.errors import StoreError
from cxr_daemon.store import copying, schema
from cxr_daemon.store.database import Database
from cxr_daemon.store.opening import run_migrations
from cxr_daemon.store.outbox import UNSENT
from cxr_daemon.store.spool import Spool

_REPLACED = ("users", "sessions")
"""These keep their present rows, so that a removed account or an old password does not come back."""


@dataclass(frozen=True)
class Losses:
    """What has been stored since the copy was made, by its name for people, and what would be done over again."""

    lost: dict[str, int]
    analysed_again: int


def losses(database: Database, copy: Database, copied_at: float) -> Losses:
    images, outbox = schema.images, schema.outbox
    last_image = copy.value(sa.text("SELECT max(id) FROM images")) or 0
    last_message = copy.value(sa.text("SELECT max(id) FROM outbox")) or 0
    newer = {
        "images, with their results": (images, images.c.id > last_image),
        "messages that still wait for delivery": (outbox, (outbox.c.id > last_message) & outbox.c.state.in_(UNSENT)),
        "readers' opinions": (schema.opinions, schema.opinions.c.given_at > copied_at),
        "corrections and merges of patients": (
            schema.former_identities,
            schema.former_identities.c.ended_at > copied_at,
        ),
        "orders and final reports from the RIS": (
            schema.orders,
            schema.orders.c.is_from_ris & (schema.orders.c.changed_at > copied_at),
        ),
        "changes of thresholds": (
            schema.audit,
            (schema.audit.c.action == "thresholds") & (schema.audit.c.at > copied_at),
        ),
    }
    counts = {
        name: database.value(sa.select(sa.func.count()).select_from(table).where(condition))
        for name, (table, condition) in newer.items()
    }
    return Losses(
        {name: count for name, count in counts.items() if count}, copy.value(sa.text("SELECT count(*) FROM jobs"))
    )


def spooled_since(database: Database, copy: Database) -> list[str]:
    """Return the spooled files that the copy does not name."""
    query = sa.text("SELECT file FROM images WHERE file IS NOT NULL")
    return sorted({row.file for row in database.rows(query)} - {row.file for row in copy.rows(query)})


def refuse_if_shared(database: Database) -> None:
    """Refuse while another host is connected to PostgreSQL. This process has used one connection at a time."""
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    if not database.is_sqlite and database.value(
        sa.text(f"SELECT count(*) {others} AND backend_type = 'client backend'")
    ):
        raise StoreError("others are connected to the database; stop cxr-daemon on every host, and any pooler, first")


def downgrade(database: Database, copy: Database, revision: str, spool: Spool) -> None:
    """Replace the database's tables and rows with the copy's, in one transaction. The copy is changed on the way."""
    _bring_forward(database, copy, spool)
    with database.write() as writer:
        if not database.is_sqlite:
            writer.exec_driver_sql("SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
        copying.reflected(writer).drop_all(writer)
        run_migrations(writer, revision)
        copying.fill(copy, writer, copying.reflected(writer))


def _bring_forward(database: Database, copy: Database, spool: Spool) -> None:
    """Carry into the copy what must not be undone: accounts, the audit trail, deliveries, and removals of files."""
    with database.read() as reader, copy.write() as writer:
        old = copying.reflected(writer).tables
        for name in _REPLACED:
            writer.execute(old[name].delete())
        last_entry = writer.scalar(sa.select(sa.func.max(old["audit"].c.id))) or 0
        for name, condition in {**dict.fromkeys(_REPLACED, sa.true()), "audit": schema.audit.c.id > last_entry}.items():
            present = schema.metadata.tables[name]
            shared = sa.select(*(present.c[column.name] for column in old[name].c)).where(condition)
            if rows := [dict(row) for row in reader.execute(shared).mappings()]:
                writer.execute(old[name].insert(), rows)

        outbox, images = old["outbox"], old["images"]
        for message in writer.scalars(sa.select(outbox.c.id).where(outbox.c.state.in_(UNSENT))).all():
            state = reader.scalar(sa.select(schema.outbox.c.state).where(schema.outbox.c.id == message))
            if state not in UNSENT:  # a flag that has been withdrawn since must not go out again
                writer.execute(outbox.update().where(outbox.c.id == message).values(state=state or "superseded"))
        for name in writer.scalars(sa.select(images.c.file).where(images.c.file.is_not(None))).all():
            if not spool.path(name).exists():
                writer.execute(images.update().where(images.c.file == name).values(file=None))
