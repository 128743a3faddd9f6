"""The queue of images that wait for a verdict."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.records import Header
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store.database import NOW, Database, wake
from cxr_daemon.store.images import header_columns, verdict_columns
from cxr_daemon.store.leases import Leases, claim_statement, proof, still_held
from cxr_daemon.store.schema import images, jobs

TOPIC = "jobs"

_ADD_IMAGE = images.insert().values(received_at=NOW).returning(images.c.id)
_ADD_JOB = jobs.insert().values(available_at=NOW)
_earlier = jobs.alias("earlier")
# Copies of one image are settled in the order of their arrival, so that a correction comes last.
_CLAIM = claim_statement(
    jobs, ~sa.exists().where(_earlier.c.sop_instance_uid == jobs.c.sop_instance_uid, _earlier.c.id < jobs.c.id)
)
_SEEN = sa.select(images.c.outcome, images.c.accession, images.c.patient_id).where(
    images.c.sop_instance_uid == sa.bindparam("uid")
)
_LATEST_STUDY = sa.select(sa.func.max(images.c.study_date)).where(images.c.patient_id == sa.bindparam("patient"))


def add(
    database: Database,
    header: Header,
    caller: str,
    file: str,
    repeat: bool = False,
    before_commit: Callable[[], None] = lambda: None,
) -> int:
    """Queue a spooled file. With `repeat` it gets a result even if it had one before."""
    with database.write() as connection:
        columns = header_columns(header, caller)
        image_id = connection.execute(_ADD_IMAGE, {**columns, "file": file}).scalar_one()
        connection.execute(
            _ADD_JOB, {"id": image_id, "sop_instance_uid": columns["sop_instance_uid"], "repeat": repeat}
        )
        wake(connection, TOPIC)
        before_commit()
    return image_id


def add_ignored(database: Database, header: Header, caller: str, verdict: Verdict) -> int | None:
    """List an object that is not for us, unless it is listed already."""
    with database.write() as connection:
        seen = connection.execute(_SEEN, {"uid": header.sop_instance_uid})
        if any(tuple(row) == (Outcome.IGNORED, header.accession, header.patient_id) for row in seen):
            return None
        return connection.scalar(_ADD_IMAGE, header_columns(header, caller) | verdict_columns(verdict))


def was_accepted(database: Database, header: Header) -> bool:
    with database.read() as connection:
        return any(
            row.outcome != Outcome.IGNORED for row in connection.execute(_SEEN, {"uid": header.sop_instance_uid})
        )


def latest_study_date(database: Database, header: Header) -> str:
    with database.read() as connection:
        return (header.patient_id and connection.scalar(_LATEST_STUDY, {"patient": header.patient_id})) or ""


def claim(leases: Leases) -> AbstractContextManager[Any]:
    return leases.claim(jobs, _CLAIM)


def release(database: Database, job: Any, delay: float, refund: bool) -> None:
    """Put a job back. `refund` uncounts the attempt, where the image was not at fault."""
    update = jobs.update().where(still_held(jobs))
    with database.write() as connection:
        values = {"claim": None, "node": None, "available_at": NOW + delay, "attempts": job.attempts - refund}
        connection.execute(update.values(values), proof(job))
