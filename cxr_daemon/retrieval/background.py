"""The daemon's two threads at the archive. Each holds at most one connection, and only while it has work."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from datetime import datetime

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.errors import CxrError, StoreError
from cxr_daemon.retrieval.catch_up import catch_up
from cxr_daemon.retrieval.fetcher import Fetcher
from cxr_daemon.retrieval.priors import look_for_prior
from cxr_daemon.store import facts, prior_searches
from cxr_daemon.store.spool import Spool
from cxr_daemon.workflow.messenger import Messenger

log = structlog.get_logger()

STATE = "archive"
"""The kind of the facts `last_success`, the time at which the last whole round began, and `trouble`."""

_LONGEST_LOOK_BACK = 7 * 86400
_AFTER_FAILURE = 60
_LOOK_FOR_WORK_EVERY = 1


class ArchiveWork:
    """`messenger` returns that of the present configuration, which a reload replaces."""

    def __init__(self, spool: Spool, messenger: Callable[[], Messenger], stop: threading.Event) -> None:
        self._spool, self._messenger, self._stop = spool, messenger, stop

    def run_catch_up(self) -> None:
        """Do a round at once, and then one in each interval in which no other host has."""
        due_at, is_forced = 0.0, True
        while not self._stop.is_set():
            messenger = self._messenger()
            settings = messenger.config.archive
            if settings and settings.catch_up and time.monotonic() >= due_at:
                interval, succeeded = 60 * settings.every_minutes, False
                with _logging_errors("catch_up_failed"):
                    if facts.take_turn(messenger.database, "catch-up", 0.9 * interval) or is_forced:
                        self._round(messenger)
                    succeeded = True
                if not succeeded:
                    interval = min(interval, _AFTER_FAILURE)
                due_at, is_forced = time.monotonic() + interval, not succeeded
            self._stop.wait(_LOOK_FOR_WORK_EVERY)

    def run_priors(self) -> None:
        while not self._stop.is_set():
            messenger = self._messenger()
            if messenger.config.archive and messenger.config.archive.priors:
                with _logging_errors("prior_not_fetched"):
                    self._search_priors(messenger)
            self._stop.wait(_LOOK_FOR_WORK_EVERY)

    def _round(self, messenger: Messenger) -> None:
        database, began = messenger.database, time.time()
        with Fetcher(database, self._spool, messenger.config) as fetcher:
            since = began - 3600 * fetcher.settings.look_back_hours
            if last_success := facts.get(database, STATE, "last_success"):
                since = min(since, max(last_success - 3600, began - _LONGEST_LOOK_BACK))
            try:
                found = catch_up(fetcher, datetime.fromtimestamp(since), self._stop)
            except CxrError as error:
                facts.put(database, STATE, "trouble", str(error))
                raise
        if not self._stop.is_set():
            facts.put(database, STATE, "last_success", began)
        facts.put(database, STATE, "trouble", found.trouble or "")
        log.info("caught_up", **asdict(found))

    def _search_priors(self, messenger: Messenger) -> None:
        database = messenger.database
        image = prior_searches.take_next(database)
        if image is None:
            return
        with Fetcher(database, self._spool, messenger.config) as fetcher:
            while image and not self._stop.is_set():
                if image.prior is None:
                    look_for_prior(fetcher, messenger, image, self._stop)
                prior_searches.finish(database, image)
                image = prior_searches.take_next(database)


@contextlib.contextmanager
def _logging_errors(event: str) -> Iterator[None]:
    """Let no trouble with the archive end a thread, which would have the daemon restarted."""
    try:
        yield
    except CxrError as error:
        metrics.ERRORS.labels("store" if isinstance(error, StoreError) else "archive").inc()
        log.warning(event, reason=str(error))
    except Exception as error:  # noqa: BLE001 - an archive can answer anything
        metrics.ERRORS.labels("archive").inc()
        log.error(event, **logs.describe(error))
