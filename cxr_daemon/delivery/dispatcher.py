"""One destination's worker. It alone waits for that destination, so a dead one delays no other."""

import contextlib
import threading
import time
from typing import Any

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.config.destinations import Destination
from cxr_daemon.delivery import sender_for
from cxr_daemon.domain.records import Message
from cxr_daemon.errors import DeliveryError, DeliveryRefused, StoreError
from cxr_daemon.store import outbox
from cxr_daemon.store.leases import SWEEP, Leases

log = structlog.get_logger()

MAX_BACK_OFF = 15.0
MAX_REFUSALS = 5
LINGER = 2.0
"""How long an idle connection stays open for the next message."""


def back_off(failures: int) -> float:
    return min(0.5 * 2 ** min(failures, 10), MAX_BACK_OFF)


class Dispatcher:
    def __init__(self, destination: Destination, ae_title: str, leases: Leases) -> None:
        self.name, self._leases, self._database = destination.name, leases, leases.database
        self._sender = sender_for(destination, ae_title)
        self._bell = self._database.bells[outbox.topic(self.name)]
        self._stop = threading.Event()
        self._draining = False
        self._failures = 0
        self._last_used = 0.0

    def run(self) -> None:
        with contextlib.closing(self._sender):
            while not self._stop.is_set():
                rings, draining = self._bell.rings, self._draining
                try:
                    worked = self._deliver_next()
                    if draining and (not worked or self._failures):
                        return
                    if not worked or self._failures:
                        self._rest(rings, worked)
                except StoreError as error:
                    metrics.ERRORS.labels("store").inc()
                    log.warning("store_unavailable", destination=self.name, reason=str(error))
                    if draining:
                        return
                    self._stop.wait(1)

    def stop(self, drain: bool = False) -> None:
        """With `drain`, first send what can be sent now."""
        self._draining = True
        if not drain:
            self._stop.set()
        self._bell.ring(waiters=1000)

    def _rest(self, rings: int, failed: bool) -> None:
        """After a failure only a new message or a retry ends the back-off early, and never within half a second."""
        if failed:
            self._stop.wait(0.5)
            self._bell.wait(rings, back_off(self._failures) - 0.5)
            return
        if (lingering := self._last_used + LINGER - time.monotonic()) <= 0:
            self._sender.close()
        due = outbox.next_due(self._database, self.name)
        self._bell.wait(rings, max(min(SWEEP if lingering <= 0 else lingering, SWEEP if due is None else due), 0.02))

    def _deliver_next(self) -> bool:
        with outbox.claim(self._leases, self.name) as row:
            if row:
                self._deliver(row)
        return row is not None

    def _deliver(self, row: Any) -> None:
        error = self._send(Message(row.format, row.message_id, row.payload))
        refused = isinstance(error, DeliveryRefused)
        self._failures = self._failures + 1 if error and not refused else 0
        self._last_used = time.monotonic()
        state = "delivered" if not error else "failed" if refused and row.refusals + 1 >= MAX_REFUSALS else "pending"
        delay = back_off(row.attempts) if state == "pending" else 0
        outbox.finish(self._database, row, state, str(error) if error else None, delay, refused)
        metrics.DELIVERIES.labels(self.name, "retry" if state == "pending" else state).inc()
        fields = {"destination": self.name, "image": row.image_id, "format": row.format, "attempt": row.attempts}
        if not error:
            log.info("delivered", **fields)
        elif state == "failed":
            log.error("delivery_failed", reason=str(error), **fields)
        else:
            log.warning("delivery_deferred", reason=str(error), **fields)

    def _send(self, message: Message) -> DeliveryError | None:
        try:
            with metrics.STAGE.labels("deliver").time():
                self._sender.send(message)
        except DeliveryError as error:
            return error
        except Exception as error:  # noqa: BLE001 - one message must not end its destination's worker
            log.error("sender_failed", destination=self.name, **logs.describe(error))
            return DeliveryRefused(f"internal error ({type(error).__name__}); see the log")
        return None
