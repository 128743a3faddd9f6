"""The scheduled jobs. Every host offers to run each, and the database gives the turn to one."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC

import structlog
from apscheduler.schedulers.background import BackgroundScheduler

from cxr_daemon import logs, metrics
from cxr_daemon.admin.destinations import check_destinations
from cxr_daemon.config.settings import Config
from cxr_daemon.errors import StoreError
from cxr_daemon.quality.agreement import check_agreement
from cxr_daemon.quality.drift import check_drift
from cxr_daemon.quality.live_labels import label_new_reports
from cxr_daemon.store import facts, removal
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

log = structlog.get_logger()

Job = Callable[[Database, Spool, Config], dict[str, int]]

OFFER_EVERY = 60.0
JOBS: dict[str, tuple[float, Job]] = {
    "retention": (3600, lambda database, spool, config: removal.expire(database, spool, config.retention)),
    "orphans": (6 * 3600, lambda database, spool, _: {"removed": removal.remove_orphans(database, spool)}),
    "drift": (900, lambda database, *_: check_drift(database)),
    "report_labels": (50, lambda database, _, config: label_new_reports(database, config, most=10_000)),
    "agreement": (900, lambda database, *_: check_agreement(database)),
    "destinations": (300, lambda database, _, config: check_destinations(database, config)),
}


@contextlib.contextmanager
def scheduled(
    database: Database, spool: Spool, config: Callable[[], Config], every: float = OFFER_EVERY
) -> Iterator[None]:
    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    for name in JOBS:
        if name != "destinations" or "deliver" in config().roles:
            scheduler.add_job(lambda name=name: offer(name, database, spool, config()), "interval", seconds=every)
    scheduler.start()
    try:
        yield
    finally:
        scheduler.shutdown(wait=False)


def offer(name: str, database: Database, spool: Spool, config: Config) -> None:
    interval, job = JOBS[name]
    try:
        if facts.take_turn(database, name, interval):
            log.info("job_done", job=name, **job(database, spool, config))
    except StoreError as error:
        metrics.ERRORS.labels("store").inc()
        log.warning("store_unavailable", job=name, reason=str(error))
    except Exception as error:  # noqa: BLE001 - the next turn may fare better
        metrics.ERRORS.labels("job").inc()
        log.error("job_failed", job=name, **logs.describe(error))
