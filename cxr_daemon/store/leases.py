"""Claims on rows of a queue. A claim lapses unless it is renewed, and only its holder can finish the row."""

import contextlib
import functools
import time
import uuid
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from cxr_daemon.store import schema
from cxr_daemon.store.database import NOW, Database

LEASE = 15.0
RENEW_EVERY = 4.0
SWEEP = 5.0
"""Idle workers look this often for what rings no bell: a lapsed claim, or a command run beside an SQLite daemon."""


def claim_statement(table: sa.Table, *conditions: Any) -> sa.Executable:
    """Takes the row that has been due longest, and counts the attempt."""
    first = (
        sa.select(table.c.id)
        .where(table.c.available_at <= NOW, *conditions)
        .order_by(table.c.available_at, table.c.id)
        .limit(1)
        .with_for_update(skip_locked=True, of=table)
        .correlate(None)
    )
    values = {"claim": sa.bindparam("token"), "node": sa.bindparam("holder"), "attempts": table.c.attempts + 1}
    update = table.update().where(table.c.id == first.scalar_subquery())
    return update.values(available_at=NOW + LEASE, **values).returning(table)


@functools.cache
def still_held(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.id == sa.bindparam("row")) & (table.c.claim == sa.bindparam("token"))


def proof(row: Any) -> dict[str, Any]:
    """The parameters of `still_held`."""
    return {"row": row.id, "token": row.claim}


class Leases:
    """The claims of one daemon."""

    def __init__(self, database: Database, node: str) -> None:
        self.database, self._node = database, node
        self._held: dict[str, tuple[sa.Table, Any, float]] = {}

    def recover(self) -> None:
        """Free what this node held when it last stopped. On SQLite there is no other node."""
        with self.database.write() as connection:
            for table, among in ((schema.jobs, sa.true()), (schema.outbox, schema.outbox.c.state == "pending")):
                ours = table.c.claim.is_not(None) if self.database.is_sqlite else table.c.node == self._node
                connection.execute(table.update().where(among, ours).values(claim=None, node=None, available_at=0))

    @contextlib.contextmanager
    def claim(self, table: sa.Table, statement: sa.Executable, **parameters: Any) -> Iterator[Any]:
        """Hold the next row, or None, for the length of the block."""
        token = uuid.uuid4().hex
        with self.database.write() as connection:
            row = connection.execute(statement, {"token": token, "holder": self._node, **parameters}).first()
        if row:
            self._held[token] = table, row, time.monotonic()
        try:
            yield row
        finally:
            self._held.pop(token, None)

    def renew(self, stuck_after: float) -> None:
        """Extend every claim but the stuck ones, which other workers may then take."""
        held = [
            (table, row) for table, row, since in list(self._held.values()) if time.monotonic() - since < stuck_after
        ]
        if held:
            with self.database.write() as connection:
                for table, row in held:
                    renewal = table.update().where(still_held(table)).values(available_at=NOW + LEASE)
                    connection.execute(renewal, proof(row))

    def longest_held(self) -> float:
        return max((time.monotonic() - since for _, _, since in list(self._held.values())), default=0)
