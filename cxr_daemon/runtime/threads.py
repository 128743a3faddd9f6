"""Named threads that are watched and joined together."""

import threading
import time
from collections.abc import Callable

import structlog

from cxr_daemon import logs

log = structlog.get_logger()


class WatchedThreads:
    def __init__(self) -> None:
        self.lost: list[str] = []
        """The threads that an error has ended."""
        self._threads: list[threading.Thread] = []

    def start(self, name: str, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except BaseException as error:  # noqa: BLE001 - reported through `lost`
                log.error("thread_died", thread=name, **logs.describe(error))
                self.lost.append(name)

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def join(self, prefix: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            if thread.name.startswith(prefix):
                thread.join(max(deadline - time.monotonic(), 0))
