"""Taking data out: by age, as orphans, or for one patient. Rows go first, so a crash leaves only an orphan file."""

import contextlib
import itertools
import math
import shutil
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from cxr_daemon.config.settings import Retention
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import audit_trail, erasures, search, tallies
from cxr_daemon.store.database import NOW, Database, Transaction, unindexed
from cxr_daemon.store.opening import rollback_folders, upgrade_copies
from cxr_daemon.store.outbox import UNSENT
from cxr_daemon.store.patients import with_patient_id
from cxr_daemon.store.schema import (
    audit,
    images,
    jobs,
    opinions,
    orders,
    outbox,
    patients,
    rejections,
    sessions,
    studies,
)
from cxr_daemon.store.spool import Spool

DAY = 86400
ORPHAN_AGE = 3600
_BATCH = 100


def expire(database: Database, spool: Spool, retention: Retention) -> dict[str, int]:
    """Remove what is older than the site keeps it, and count the files, results and ignored objects that went."""
    now, sibling = database.now(), images.alias()
    taught = sa.exists().where(opinions.c.image_id == images.c.id)
    old_file = images.c.file.is_not(None) & _finished(images, now - retention.image_days * DAY)
    old_file &= ~taught | (images.c.received_at < now - retention.feedback_image_days * DAY)
    cutoff = now - retention.result_days * DAY
    live_sibling = sa.exists().where(sibling.c.study_id == images.c.study_id, ~_finished(sibling, cutoff).self_group())
    ignored_cutoff = now - retention.ignored_days * DAY
    old_ignored = (images.c.outcome == Outcome.IGNORED) & (images.c.received_at < ignored_cutoff)
    counts = {
        "files": _drop_files(database, spool, old_file),
        "results": _drop_images(database, spool, _finished(images, cutoff) & ~live_sibling, counted=True),
        "ignored": _drop_images(database, spool, old_ignored, counted=True),
    }
    _drop_empty_records(database, cutoff, now - retention.order_days * DAY)
    database.change(rejections.delete().where(rejections.c.received_at < ignored_cutoff))
    database.change(audit.delete().where(audit.c.at < now - retention.audit_days * DAY))
    database.change(sessions.delete().where(sessions.c.expires_at < NOW))
    erasures.expire(database)
    _drop_copies(spool, before=time.time() - min(retention.upgrade_copy_days, retention.result_days) * DAY)
    return counts


def patient_issuers(database: Database, patient_id: str) -> set[str]:
    """Return the issuers under which anything is stored for a patient ID. An absent issuer is the empty text."""
    of_images = sa.select(_issuer_in_header()).where(images.c.patient_id == patient_id)
    of_patients = sa.select(patients.c.issuer).where(patients.c.patient_id == patient_id)
    return {row[0] for query in (of_images, of_patients) for row in database.rows(query)}


def erase_patient(database: Database, spool: Spool, patient_id: str, issuer: str | None = None) -> int:
    """Erase all that is stored of a patient, under any of their IDs, and return the number of images.

    The copies that upgrades and rollbacks have left hold the patient too, and are deleted whole.
    """
    with database.read() as connection:
        found = with_patient_id(connection, patient_id, issuer or "")
    records = [patient.id for patient in found if issuer in (None, patient.details.issuer) or len(found) == 1]
    theirs = patients.c.id.in_(records) | patients.c.merged_into.in_(records)
    their_studies = sa.select(studies.c.id).join(orders).where(orders.c.patient.in_(records))
    audit_trail.forget_searches(database, search.terms_of_patient(database, patient_id, their_studies))
    erasures.remember(database, images.c.study_id.in_(their_studies))
    # A capture of their picture may also be among the messages of a study that a correction took the image from.
    _drop_files(database, spool, images.c.study_id.in_(their_studies))
    count = _drop_images(database, spool, images.c.study_id.in_(their_studies))

    their_ids = [patient_id, *(row.patient_id for row in database.rows(sa.select(patients).where(theirs)))]
    unfiled = images.c.study_id.is_(None) & images.c.patient_id.in_(their_ids)
    if issuer is not None:
        unfiled &= _issuer_in_header().in_([issuer, ""])
    erasures.remember(database, unfiled)
    count += _drop_images(database, spool, unfiled)

    with database.write() as transaction:
        transaction.execute(studies.delete().where(studies.c.id.in_(their_studies)))
        transaction.execute(patients.delete().where(theirs))
    _drop_copies(spool, before=math.inf)
    if database.is_sqlite:
        with database.read() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")  # the log holds old copies of pages
    return count


def remove_orphans(database: Database, spool: Spool) -> int:
    """Remove the files that no row names. One older than every row stays: the database may be the wrong one."""
    first = database.value(sa.select(sa.func.min(images.c.received_at))) or float("inf")
    removed = 0
    for day in spool.days():
        names = (f"{day.name}/{path.name}" for path in day.iterdir())
        while batch := set(itertools.islice(names, 500)):
            known = {row.file for row in database.rows(sa.select(images.c.file).where(images.c.file.in_(batch)))}
            for name in batch - known:
                with contextlib.suppress(FileNotFoundError):
                    if first < spool.path(name).stat().st_mtime < time.time() - ORPHAN_AGE:
                        spool.remove(name)
                        removed += 1
        if day.stat().st_mtime < time.time() - 2 * DAY and not any(day.iterdir()):
            day.rmdir()
    return removed


def spooled_files(database: Database) -> list[str]:
    return [row.file for row in database.rows(sa.select(images.c.file).where(images.c.file.is_not(None)))]


def _drop_copies(spool: Spool, before: float) -> None:
    """Remove what the upgrades and the rollbacks before a time have kept."""
    for copy in upgrade_copies(spool.data_dir):
        if copy.stat().st_mtime < before:
            copy.unlink()
    for folder in rollback_folders(spool.data_dir):
        if folder.stat().st_mtime < before:
            shutil.rmtree(folder)


def _finished(image: Any, before: float) -> sa.ColumnElement[bool]:
    """Make the condition for an image that is older than a time, and on which nothing remains to be done."""
    unsent = sa.exists().where(outbox.c.image_id == image.c.id, _is_unsent())
    return (image.c.received_at < before) & ~unsent & ~sa.exists().where(jobs.c.id == image.c.id)


def _is_unsent() -> sa.ColumnElement[bool]:
    return unindexed(outbox.c.state).in_(UNSENT)


def _issuer_in_header() -> sa.ColumnElement[str]:
    return sa.func.coalesce(images.c.header["issuer"].as_string(), "")


def _batches(
    database: Database, table: sa.Table, chosen: sa.ColumnElement[bool]
) -> Iterator[tuple[Transaction, sa.ColumnElement[bool]]]:
    """Yield short transactions, each with the condition for a few of the chosen rows."""
    ids = [row.id for row in database.rows(sa.select(table.c.id).where(chosen))]
    for start in range(0, len(ids), _BATCH):
        with database.write() as transaction:
            yield transaction, table.c.id.in_(ids[start : start + _BATCH]) & chosen
        time.sleep(0.005)  # lets the listener's writes in


def _image_batches(
    database: Database, spool: Spool, chosen: sa.ColumnElement[bool]
) -> Iterator[tuple[Transaction, list[int]]]:
    """Yield the chosen images' ids in short transactions, and remove their files once each has ended."""
    files: list[str | None] = []
    for transaction, some in _batches(database, images, chosen):
        rows = transaction.execute(sa.select(images.c.id, images.c.file).where(some)).all()
        files += [row.file for row in rows]
        yield transaction, [row.id for row in rows]
    for name in files:
        spool.remove(name)


def _drop_files(database: Database, spool: Spool, chosen: sa.ColumnElement[bool]) -> int:
    count = 0
    for transaction, ids in _image_batches(database, spool, chosen):
        count += transaction.execute(images.update().where(images.c.id.in_(ids)).values(file=None)).rowcount
        transaction.execute(outbox.update().where(outbox.c.image_id.in_(ids), ~_is_unsent()).values(payload=b""))
    return count


def _drop_images(database: Database, spool: Spool, chosen: sa.ColumnElement[bool], counted: bool = False) -> int:
    """Remove images. With `counted`, the Quality page goes on counting them."""
    count = 0
    for transaction, ids in _image_batches(database, spool, chosen):
        if counted:
            tallies.keep_counts(transaction, ids)
        count += transaction.execute(images.delete().where(images.c.id.in_(ids))).rowcount
    return count


def _drop_empty_records(database: Database, study_cutoff: float, order_cutoff: float) -> None:
    """Remove old studies without an image, then old orders without a study, and then patients without an order.

    A study that a correction made is younger than its image, and goes with it: left behind, it would look withdrawn.
    """
    empty_study = sa.and_(
        (studies.c.received_at < study_cutoff) | studies.c.image_id.is_not(None),
        ~sa.exists().where(images.c.study_id == studies.c.id),
        ~sa.exists().where(outbox.c.study_id == studies.c.id, _is_unsent()),
    )
    has_no_study = ~sa.exists().where(studies.c.order_id == orders.c.id)
    for transaction, some in _batches(database, studies, empty_study):
        their_orders = transaction.scalars(sa.select(studies.c.order_id).where(some)).all()
        transaction.execute(studies.delete().where(some))
        transaction.execute(orders.delete().where(orders.c.id.in_(their_orders), has_no_study))
    empty_patient = patients.c.merged_into.is_(None) & ~sa.exists().where(orders.c.patient == patients.c.id)
    for table, empty in ((orders, has_no_study & (orders.c.changed_at < order_cutoff)), (patients, empty_patient)):
        for transaction, some in _batches(database, table, empty):
            transaction.execute(table.delete().where(some))
