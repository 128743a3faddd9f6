"""The images that rejection notes have named. They are kept because a note can overtake its image."""

from collections.abc import Sequence

import sqlalchemy as sa

from cxr_daemon.store.database import NOW, Transaction, dialect_insert, lock
from cxr_daemon.store.schema import rejections
from cxr_daemon.store.serialising import INDEXED_LENGTH

_IS_REJECTED = sa.select(rejections.c.received_at).where(rejections.c.sop_instance_uid == sa.bindparam("uid"))


def add(transaction: Transaction, sop_instance_uids: Sequence[str]) -> None:
    lock(transaction, "rejections")
    statement = dialect_insert(transaction.dialect.name, rejections).values(received_at=NOW).on_conflict_do_nothing()
    transaction.execute(statement, [{"sop_instance_uid": uid[:INDEXED_LENGTH]} for uid in sop_instance_uids])


def is_rejected(transaction: Transaction, sop_instance_uid: str) -> bool:
    lock(transaction, "rejections", shared=True)
    return transaction.scalar(_IS_REJECTED, {"uid": sop_instance_uid[:INDEXED_LENGTH]}) is not None
