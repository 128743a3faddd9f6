"""Claims on rows of a queue. A claim lapses unless it is renewed, and only its holder can finish the row.

Rows are claimed by `rank`, and then in the order of their arrival. `available_at` is when a row may next be claimed,
which for a claimed row is the end of its lease, and `changed_at` is when that was set.
"""

import functools
import time
import uuid
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cxr_daemon.store import schema
from cxr_daemon.store.database import NOW, Database, Transaction

LEASE = 15.0
RENEW_EVERY = 4.0
SWEEP = 5.0
"""Idle workers look this often for work that wakes nobody: a lapsed claim, or a command run beside an SQLite daemon."""


@dataclass(frozen=True)
class Claim:
    row_id: int
    token: str

    @property
    def proof(self) -> dict[str, Any]:
        """The parameters of `still_held`."""
        return {"row": self.row_id, "token": self.token}


def is_due(table: sa.FromClause) -> sa.ColumnElement[bool]:
    """Make the condition for a row whose wait is over, or was set before the clock stepped back."""
    return (table.c.available_at <= NOW) | (table.c.changed_at > NOW + 1)


def next_row(table: sa.Table, *conditions: Any) -> sa.Select[Any]:
    """Make the query for the row to claim next."""
    query = sa.select(table).where(is_due(table), *conditions).order_by(table.c.rank, table.c.id)
    return query.limit(1).with_for_update(skip_locked=True, of=table)


@functools.cache
def still_held(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.id == sa.bindparam("row")) & (table.c.claim == sa.bindparam("token"))


@functools.cache
def _taking(table: sa.Table) -> sa.Update:
    counted = {name: table.c[name] + 1 for name in ("attempts", "unanswered") if name in table.c}
    update = table.update().where(table.c.id == sa.bindparam("row"))
    return update.values(available_at=NOW + LEASE, changed_at=NOW, **counted)


class Leases:
    """The claims of one daemon."""

    def __init__(self, database: Database, node: str) -> None:
        self.database = database
        self._node = node
        self._held: dict[Claim, tuple[sa.Table, float]] = {}

    def recover(self) -> None:
        """Free what this node held when it last stopped. On SQLite there is no other node."""
        claimable = schema.outbox.c.state.in_(("pending", "superseded"))  # A message can be cancelled on its way.
        with self.database.write() as transaction:
            for table, among in ((schema.jobs, sa.true()), (schema.outbox, claimable)):
                ours = table.c.node == self._node
                if self.database.is_sqlite:
                    ours = table.c.claim.is_not(None)
                transaction.execute(table.update().where(among, ours).values(claim=None, node=None, available_at=0))

    def take(self, table: sa.Table, query: sa.Select[Any], **parameters: Any) -> tuple[Claim, Any] | None:
        """Claim the row that a `next_row` query finds, and count the attempt. The row is returned as it was before."""
        token = uuid.uuid4().hex

        def take_row(transaction: Transaction) -> Any:
            row = transaction.execute(query, parameters).first()
            if row:
                transaction.execute(_taking(table), {"row": row.id, "claim": token, "node": self._node})
            return row

        row = self.database.write_together(take_row)
        if row is None:
            return None
        claim = Claim(row.id, token)
        self._held[claim] = table, time.monotonic()
        return claim, row

    def drop(self, claim: Claim) -> None:
        """Stop renewing a claim."""
        self._held.pop(claim, None)

    def renew(self, stuck_after: float) -> None:
        """Extend every claim but the stuck ones, which other workers may then take."""
        now = time.monotonic()
        held = [(claim, table) for claim, (table, since) in self._held.copy().items() if now - since < stuck_after]
        if not held:
            return
        with self.database.write() as transaction:
            for claim, table in held:
                renewal = table.update().where(still_held(table)).values(available_at=NOW + LEASE, changed_at=NOW)
                transaction.execute(renewal, claim.proof)

    def longest_held(self) -> float:
        return max((time.monotonic() - since for _, since in self._held.copy().values()), default=0)
