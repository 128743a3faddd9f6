"""What a restored store must not take for granted: the lost one may have gone on after the backup."""

import sqlalchemy as sa

from cxr_daemon.store import facts
from cxr_daemon.store.database import Database
from cxr_daemon.store.outbox import UNSENT, State
from cxr_daemon.store.schema import jobs, outbox

_KIND = "restore"


def hold_unfinished_work(database: Database) -> int:
    """Hold the unsent messages, and mark the waiting images so that theirs will be held. Returns how many of both."""
    with database.write() as transaction:
        held = outbox.update().where(outbox.c.state.in_(UNSENT))
        count = transaction.execute(held.values(state=State.HELD, unanswered=1, claim=None, node=None)).rowcount
        count += transaction.execute(jobs.update().values(restored=sa.true())).rowcount
    facts.put(database, _KIND, "at", database.now())
    return count


def last_restore(database: Database) -> float:
    """Return when the store was restored, or 0."""
    return facts.of_kind(database, _KIND).get("at", 0)
