"""Taking data out: by age, as orphans, or for one patient. Rows go first, so a crash leaves only an orphan file."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from cxr_daemon.config.settings import Retention
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store.database import NOW, Database
from cxr_daemon.store.schema import audit, feedback, images, jobs, outbox, sessions, studies
from cxr_daemon.store.spool import Spool

DAY = 86400
ORPHAN_AGE = 3600
_BATCH = 100


def _finished(image: Any, before: float) -> sa.ColumnElement[bool]:
    unsent = sa.exists().where(outbox.c.image_id == image.c.id, outbox.c.state.in_(("pending", "failed")))
    return (image.c.received_at < before) & ~unsent & ~sa.exists().where(jobs.c.id == image.c.id)


def expire(database: Database, spool: Spool, retention: Retention) -> dict[str, int]:
    now, sibling = database.now(), images.alias()
    taught = sa.exists().where(feedback.c.image_id == images.c.id)
    old_file = images.c.file.is_not(None) & _finished(images, now - retention.image_days * DAY)
    old_file &= ~taught | (images.c.received_at < now - retention.feedback_image_days * DAY)
    cutoff = now - retention.result_days * DAY
    live_sibling = sa.exists().where(sibling.c.study_id == images.c.study_id, ~_finished(sibling, cutoff).self_group())
    old_ignored = (images.c.outcome == Outcome.IGNORED) & (images.c.received_at < now - retention.ignored_days * DAY)
    counts = {
        "files": _drop_files(database, spool, old_file),
        "results": _drop_images(database, spool, _finished(images, cutoff) & ~live_sibling),
        "ignored": _drop_images(database, spool, old_ignored),
    }
    database.change(audit.delete().where(audit.c.at < now - retention.audit_days * DAY))
    database.change(sessions.delete().where(sessions.c.expires_at < NOW))
    return counts


def patient_issuers(database: Database, patient_id: str) -> set[str]:
    return {
        row.header["issuer"]
        for row in database.rows(sa.select(images.c.header).where(images.c.patient_id == patient_id))
    }


def erase_patient(database: Database, spool: Spool, patient_id: str, issuer: str | None = None) -> int:
    """Every image, result and message of a patient, sent or not."""
    chosen = images.c.patient_id == patient_id
    count = _drop_images(
        database, spool, chosen if issuer is None else chosen & (images.c.header["issuer"].as_string() == issuer)
    )
    if database.is_sqlite:
        with database.read() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")  # the log holds old copies of pages
    return count


def remove_orphans(database: Database, spool: Spool) -> int:
    """Files that no row names. One older than every row stays: the database may be the wrong one."""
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


def _batches(
    database: Database, spool: Spool, chosen: sa.ColumnElement[bool]
) -> Iterator[tuple[sa.Connection, list[Any]]]:
    """Rows to change in a short transaction each, after which their files are removed."""
    ids = [row.id for row in database.rows(sa.select(images.c.id).where(chosen))]
    for start in range(0, len(ids), _BATCH):
        with database.write() as connection:
            query = sa.select(images.c.id, images.c.study_id, images.c.file)
            rows = list(connection.execute(query.where(images.c.id.in_(ids[start : start + _BATCH]), chosen)))
            yield connection, rows
        for row in rows:
            spool.remove(row.file)
        time.sleep(0.005)  # lets the listener's writes in


def _drop_files(database: Database, spool: Spool, chosen: sa.ColumnElement[bool]) -> int:
    count = 0
    for connection, rows in _batches(database, spool, chosen):
        ids = [row.id for row in rows]
        count += connection.execute(images.update().where(images.c.id.in_(ids)).values(file=None)).rowcount
        sent = outbox.c.image_id.in_(ids) & outbox.c.state.in_(("delivered", "superseded"))
        connection.execute(outbox.update().where(sent).values(payload=b""))
    return count


def _drop_images(database: Database, spool: Spool, chosen: sa.ColumnElement[bool]) -> int:
    count = 0
    for connection, rows in _batches(database, spool, chosen):
        count += connection.execute(images.delete().where(images.c.id.in_([row.id for row in rows]))).rowcount
        emptied = studies.c.id.in_({row.study_id for row in rows}) & ~sa.exists().where(
            images.c.study_id == studies.c.id
        )
        connection.execute(studies.delete().where(emptied))
    return count
