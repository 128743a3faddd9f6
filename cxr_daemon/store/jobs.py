"""The queue of images that wait for a verdict. Live images go first."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image, Purpose
from cxr_daemon.domain.records import Header
from cxr_daemon.store import images
from cxr_daemon.store.database import NOW, Database, Transaction, dialect_insert, wake
from cxr_daemon.store.leases import Claim, Leases, next_row, still_held
from cxr_daemon.store.schema import jobs
from cxr_daemon.store.serialising import INDEXED_LENGTH

TOPIC = "jobs"

_ADD = jobs.insert().values(available_at=0, changed_at=0)
_earlier = jobs.alias("earlier")
# Copies of one image are recorded in the order of their arrival, so that a correction comes last.
_NEXT = next_row(
    jobs, ~sa.exists().where(_earlier.c.sop_instance_uid == jobs.c.sop_instance_uid, _earlier.c.id < jobs.c.id)
)
_HURRY_COPIES = (
    jobs.update()
    .where(jobs.c.sop_instance_uid == sa.bindparam("uid"), jobs.c.rank > sa.bindparam("wanted"))
    .values(rank=sa.bindparam("wanted"))
)
_FINISH = jobs.delete().where(still_held(jobs))


@dataclass(frozen=True)
class Job:
    image_id: int
    claim: Claim
    attempts: int
    """This one included."""
    is_reanalysis: bool
    is_restored: bool
    """Whether it comes from a backup, and so may have been done before."""


def add(
    database: Database,
    header: Header,
    caller: str,
    file: str,
    purpose: Purpose = Purpose.LIVE,
    before_commit: Callable[[], None] = lambda: None,
) -> int:
    """Queue a spooled file, and return its image's id."""
    uid, rank = header.sop_instance_uid[:INDEXED_LENGTH], _rank(purpose)

    def queue(transaction: Transaction) -> int:
        image_id = images.add(transaction, header, caller, file, purpose)
        transaction.execute(_HURRY_COPIES, {"uid": uid, "wanted": rank})
        transaction.execute(_ADD, {"id": image_id, "sop_instance_uid": uid, "repeat": False, "rank": rank})
        wake(transaction, TOPIC)
        before_commit()
        return image_id

    return database.write_together(queue)


def add_reanalysis(database: Database, image: Image) -> None:
    """Queue a stored image for a further result, unless it waits for one already."""
    uid = image.header.sop_instance_uid[:INDEXED_LENGTH]
    values = {"id": image.id, "sop_instance_uid": uid, "repeat": True, "rank": _rank(image.purpose)}
    with database.write() as transaction:
        statement = dialect_insert(transaction.dialect.name, jobs).values(**values, available_at=0, changed_at=0)
        transaction.execute(statement.on_conflict_do_nothing())
        wake(transaction, TOPIC)


def waiting(database: Database, purpose: Purpose) -> int:
    """Count the waiting images of one purpose, so that whoever fetches them can keep pace with the workers."""
    return database.value(sa.select(sa.func.count()).where(jobs.c.rank == _rank(purpose)))


@contextlib.contextmanager
def claim(leases: Leases) -> Iterator[Job | None]:
    """Hold the next job, if there is one, for the length of the block."""
    taken = leases.take(jobs, _NEXT)
    if taken is None:
        yield None
        return
    held, row = taken
    try:
        yield Job(row.id, held, row.attempts + 1, row.repeat, row.restored)
    finally:
        leases.drop(held)


def finish(transaction: Transaction, job: Job) -> bool:
    """End a job. Returns False if its claim has lapsed, or its image has been erased."""
    return bool(transaction.execute(_FINISH, job.claim.proof).rowcount)


def release(database: Database, job: Job, delay: float, counts: bool) -> None:
    """Put a job back. The attempt `counts` only if the image may be at fault."""
    values: dict[str, object] = {"claim": None, "node": None, "available_at": NOW + delay, "changed_at": NOW}
    if not counts:
        values["attempts"] = job.attempts - 1
    with database.write() as transaction:
        transaction.execute(jobs.update().where(still_held(jobs)).values(values), job.claim.proof)


def _rank(purpose: Purpose) -> int:
    return list(Purpose).index(purpose)
