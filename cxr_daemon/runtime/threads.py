"""Named threads that are watched and joined together."""

import threading
import time
from collections.abc import Callable

import structlog

from cxr_daemon import logs
from cxr_daemon.errors import EngineFailed

log = structlog.get_logger()


class WatchedThreads:
    """`on_failure` is called when an error ends one of the threads."""

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self.failure: str | None = None
        """Why the first such thread ended."""
        self._on_failure = on_failure
        self._threads: list[threading.Thread] = []

    def start(self, name: str, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except EngineFailed as error:
                log.error("engine_failed", thread=name, reason=str(error))
                self._fail(str(error))
            except BaseException as error:  # noqa: BLE001 - reported through `failure`
                log.error("thread_died", thread=name, **logs.describe(error))
                self._fail(f"the thread {name} has died")

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def join(self, prefix: str, timeout: float) -> None:
        """Wait for the threads whose names begin with a prefix, for a time that they all share."""
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            if thread.name.startswith(prefix):
                thread.join(max(deadline - time.monotonic(), 0))

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self._on_failure()
