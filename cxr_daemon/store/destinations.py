"""The destinations that messages have been queued for. One stays the same if either its name or its address does."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from cxr_daemon.config.destinations import Destination
from cxr_daemon.store.database import Database, insert, lock
from cxr_daemon.store.schema import destinations

# The tests by which a stored destination is recognised as a configured one, the surest first.
_SAME: list[Callable[[Any, Destination], bool]] = [
    lambda row, destination: (row.name, row.address) == (destination.name, destination.address),
    lambda row, destination: row.address == destination.address,
    lambda row, destination: row.name == destination.name,
]


def register(database: Database, configured: Sequence[Destination]) -> dict[str, int]:
    """Return the id of each configured destination by its name, and note new ones, new names and new addresses."""
    ids: dict[str, int] = {}
    with database.write() as transaction:
        lock(transaction, "destinations")
        unmatched = transaction.execute(sa.select(destinations).order_by(destinations.c.id)).all()
        for is_same in _SAME:
            for destination in configured:
                rows = [row for row in unmatched if row.kind == destination.subject.name and is_same(row, destination)]
                if rows and destination.name not in ids:
                    ids[destination.name] = rows[0].id
                    unmatched = [row for row in unmatched if row is not rows[0]]
        for destination in configured:
            values = {"name": destination.name, "kind": destination.subject.name, "address": destination.address}
            if destination.name in ids:
                update = destinations.update().where(destinations.c.id == ids[destination.name])
                transaction.execute(update.values(values))
            else:
                ids[destination.name] = insert(transaction, destinations.insert(), values)
    return ids
