"""One destination's worker. It alone waits for that destination, so a dead one delays no other.

Messages normally go one after the other over one connection. If one is not answered within a second, it is left to
wait for its answer, and the next goes over a further connection.
"""

import threading
import time
from concurrent import futures

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.config.destinations import Destination
from cxr_daemon.delivery import Sender, sender_for
from cxr_daemon.errors import DeliveryError, DeliveryRefused, DestinationUnavailable, StoreError
from cxr_daemon.store import outbox
from cxr_daemon.store.leases import SWEEP, Leases
from cxr_daemon.store.outbox import Attempt

log = structlog.get_logger()

MAX_BACK_OFF = 15.0
GIVE_UP_AFTER = 7 * 86400
"""A message that has been refused for this long has failed."""
PATIENCE = 1.0
"""How long the next message waits for the answer to the one before it."""
MAX_CONNECTIONS = 8
LINGER = 2.0
"""How long an idle connection stays open for the next message."""
_LEAST_REST = 0.5


def back_off(failures: int) -> float:
    return min(0.5 * 2 ** min(failures, 10), MAX_BACK_OFF)


def delay_after_refusal(attempt: int, refused_for: float) -> float | None:
    """Return the wait before a refused message's next try, or None to give it up.

    The wait grows with the time that the refusals have lasted: to a minute after an hour, and to an hour at most.
    """
    if refused_for >= GIVE_UP_AFTER:
        return None
    return max(back_off(attempt), min(refused_for / 60, 3600))


class Dispatcher:
    def __init__(self, destination: Destination, destination_id: int, ae_title: str, leases: Leases) -> None:
        self.name = destination.name
        self._id = destination_id
        self._leases = leases
        self._database = leases.database
        self._new_sender = lambda: sender_for(destination, ae_title)
        self._idle_senders = [self._new_sender()]
        self._overdue: dict[futures.Future[DeliveryError | None], Attempt] = {}
        self._wakeup = self._database.wakeups[outbox.topic(destination_id)]
        self._stop = threading.Event()
        self._draining = False
        self._outages = 0
        self._last_used = 0.0

    def run(self) -> None:
        with futures.ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            while not self._stop.is_set():
                try:
                    self._take_turn(pool)
                except StoreError as error:
                    self._note_store_error(error)
                    if self._draining:
                        break
                    self._stop.wait(1)
        self._hang_up()

    def stop(self, drain: bool = False) -> None:
        """Stop after the messages that are under way. With `drain`, first send what can be sent now."""
        self._draining = True
        if not drain:
            self._stop.set()
        self._wakeup.notify_all()

    def _take_turn(self, pool: futures.ThreadPoolExecutor) -> None:
        """Send the next message, or wait for one."""
        wakeups, draining = self._wakeup.count, self._draining
        attempt = self._claim()
        if attempt is None:
            if draining:
                self._stop.set()
            else:
                self._wait_for_work(wakeups)
            return
        sending = pool.submit(self._deliver, attempt)
        if not futures.wait([sending], PATIENCE).done:
            self._overdue[sending] = attempt
            sending.add_done_callback(lambda _: self._wakeup.notify_all())
            return
        error = sending.result()
        if error is None or isinstance(error, DeliveryRefused):
            return
        if draining:
            self._stop.set()
        self._stop.wait(_LEAST_REST)
        if self._outages:  # A new message or a retry ends this wait early.
            self._wakeup.wait(wakeups, back_off(self._outages) - _LEAST_REST)

    def _claim(self) -> Attempt | None:
        """Claim the next message, within what the overdue ones leave room for.

        Only one message that has gone unanswered before is tried at a time, so such messages cannot take every
        connection. While a first try is overdue, the receiver may just be slow, and gets only urgent messages.
        """
        self._overdue = {sending: attempt for sending, attempt in self._overdue.items() if not sending.done()}
        if len(self._overdue) >= MAX_CONNECTIONS:
            return None
        repeats = sum(attempt.was_unanswered for attempt in self._overdue.values())
        return outbox.claim(self._leases, self._id, urgent_only=len(self._overdue) > repeats, unanswered=not repeats)

    def _wait_for_work(self, wakeups: int) -> None:
        wait = self._last_used + LINGER - time.monotonic()
        if wait <= 0:
            self._hang_up()
            wait = SWEEP
        due = outbox.next_due(self._database, self._id)
        self._wakeup.wait(wakeups, max(min(wait, due or SWEEP), 0.02))

    def _hang_up(self) -> None:
        while self._idle_senders:
            self._idle_senders.pop().close()

    def _deliver(self, attempt: Attempt) -> DeliveryError | None:
        """Send one message and store how that ended. This runs in a thread of its own."""
        try:
            error = self._send(attempt)
            self._last_used = time.monotonic()
            if isinstance(error, DestinationUnavailable):
                self._outages += 1
            else:
                self._outages = 0
            self._store(attempt, error)
        except StoreError as store_error:  # The claim lapses, and the message goes again.
            self._note_store_error(store_error)
        finally:
            self._leases.drop(attempt.claim)
        return error

    def _send(self, attempt: Attempt) -> DeliveryError | None:
        sender: Sender | None = None
        try:
            sender = self._take_sender()
            with metrics.STAGE.labels("deliver").time():
                sender.send(attempt.message)
        except DeliveryError as error:
            return error
        except Exception as error:  # noqa: BLE001 - one message must not end its destination's worker
            log.error("sender_failed", destination=self.name, **logs.describe(error))
            return DeliveryError(f"internal error ({type(error).__name__}); see the log")
        finally:
            if sender:
                self._idle_senders.append(sender)
        return None

    def _take_sender(self) -> Sender:
        try:
            return self._idle_senders.pop()
        except IndexError:
            return self._new_sender()

    def _store(self, attempt: Attempt, error: DeliveryError | None) -> None:
        event = log.bind(
            destination=self.name, image=attempt.image_id, format=attempt.message.format, attempt=attempt.number
        )
        if error is None:
            outbox.mark_delivered(self._database, attempt)
            metrics.DELIVERIES.labels(self.name, "delivered").inc()
            event.info("delivered")
            return
        delay: float | None
        if isinstance(error, DeliveryRefused):
            delay = delay_after_refusal(attempt.number, attempt.refused_for or 0)
            outbox.defer(self._database, attempt, str(error), delay, refused=True)
        elif isinstance(error, DestinationUnavailable):
            delay = 0  # The message keeps its place, and the whole queue waits.
            outbox.defer(self._database, attempt, str(error), delay)
        else:
            delay = back_off(attempt.number)
            outbox.defer(self._database, attempt, str(error), delay, may_have_arrived=True)
        if delay is None:
            metrics.DELIVERIES.labels(self.name, "failed").inc()
            event.error("delivery_failed", reason=str(error))
        else:
            metrics.DELIVERIES.labels(self.name, "retry").inc()
            event.warning("delivery_deferred", reason=str(error))

    def _note_store_error(self, error: StoreError) -> None:
        metrics.ERRORS.labels("store").inc()
        log.warning("store_unavailable", destination=self.name, reason=str(error))
