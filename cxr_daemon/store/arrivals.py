"""What the listener asks about earlier arrivals, before it queues another."""

from collections import Counter
from datetime import date, timedelta

import sqlalchemy as sa

from cxr_daemon.domain.records import Header
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store.database import Database
from cxr_daemon.store.images import REPORTED
from cxr_daemon.store.schema import images, jobs
from cxr_daemon.store.serialising import INDEXED_LENGTH

_QUEUED = images.c.outcome.is_distinct_from(Outcome.IGNORED)


def was_queued(database: Database, sop_instance_uid: str, reported_only: bool = False) -> bool:
    """Tell whether an image with this UID waits for a result, or has one."""
    conditions = [images.c.sop_instance_uid == sop_instance_uid[:INDEXED_LENGTH], _QUEUED]
    if reported_only:
        conditions.append(REPORTED)
    return bool(database.value(sa.select(sa.exists().where(*conditions))))


def latest_study_date(database: Database, header: Header, queued_only: bool = False) -> str:
    """Return the date of the patient's latest study, or the empty text. A date in the future is not believed."""
    if not header.patient_id:
        return ""
    query = sa.select(sa.func.max(images.c.study_date)).where(
        images.c.patient_id == header.patient_id[:INDEXED_LENGTH],
        images.c.study_date <= f"{date.today() + timedelta(1):%Y%m%d}",
        images.c.withdrawal.is_(None),
    )
    if queued_only:
        query = query.where(_QUEUED, REPORTED)
    return database.value(query) or ""


def is_waiting(database: Database, patient_id: str, accession: str | None = None) -> bool:
    """Tell whether an image of a patient, or of one of their orders, waits for its result."""
    query = sa.select(images.c.id).join(jobs).where(images.c.patient_id == patient_id[:INDEXED_LENGTH])
    if accession is not None:
        query = query.where(images.c.accession == accession[:INDEXED_LENGTH])
    return database.value(query.limit(1)) is not None


def too_old_since(database: Database, since: float) -> dict[str, int]:
    """Count by device the images that were ignored only for their study date."""
    query = sa.select(images.c.device).where(images.c.received_at >= since, images.c.reason_code == "old_study")
    return Counter(row.device for row in database.rows(query))
