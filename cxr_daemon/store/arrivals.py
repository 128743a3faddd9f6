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
_WITH_UID = sa.select(images.c.id).where(images.c.sop_instance_uid == sa.bindparam("uid"), _QUEUED).limit(1)
_REPORTED_WITH_UID = _WITH_UID.where(REPORTED)
_OF_PATIENT = images.c.patient_id == sa.bindparam("patient")
_LATEST_DATE = sa.select(sa.func.max(images.c.study_date)).where(
    _OF_PATIENT, images.c.study_date <= sa.bindparam("tomorrow"), images.c.withdrawal.is_(None)
)
_LATEST_QUEUED_DATE = _LATEST_DATE.where(_QUEUED, REPORTED)
_WAITING = sa.select(images.c.id).join(jobs).where(_OF_PATIENT).limit(1)
_WAITING_FOR_ORDER = _WAITING.where(images.c.accession == sa.bindparam("accession"))


def was_queued(database: Database, sop_instance_uid: str, reported_only: bool = False) -> bool:
    """Tell whether an image with this UID waits for a result, or has one."""
    query = _REPORTED_WITH_UID if reported_only else _WITH_UID
    return database.value(query, uid=sop_instance_uid[:INDEXED_LENGTH]) is not None


def latest_study_date(database: Database, header: Header, queued_only: bool = False) -> str:
    """Return the date of the patient's latest study, or the empty text. A date in the future is not believed."""
    if not header.patient_id:
        return ""
    query = _LATEST_QUEUED_DATE if queued_only else _LATEST_DATE
    tomorrow = f"{date.today() + timedelta(1):%Y%m%d}"
    return database.value(query, patient=header.patient_id[:INDEXED_LENGTH], tomorrow=tomorrow) or ""


def is_waiting(database: Database, patient_id: str, accession: str | None = None) -> bool:
    """Tell whether an image of a patient, or of one of their orders, waits for its result."""
    patient = patient_id[:INDEXED_LENGTH]
    if accession is None:
        return database.value(_WAITING, patient=patient) is not None
    return database.value(_WAITING_FOR_ORDER, patient=patient, accession=accession[:INDEXED_LENGTH]) is not None


def too_old_since(database: Database, since: float) -> dict[str, int]:
    """Count by device the images that were ignored only for their study date."""
    query = sa.select(images.c.device).where(images.c.received_at >= since, images.c.reason_code == "old_study")
    return Counter(row.device for row in database.rows(query))
