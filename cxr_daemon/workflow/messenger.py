"""Bringing an order's studies and its destinations up to date, after any change to it."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime

from cxr_daemon import reporting
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.messaging import Occasion, Scope, Statement, Told, plan
from cxr_daemon.domain.orders import CURRENT_DAYS, Image, Order, Purpose, Study
from cxr_daemon.domain.records import Report
from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.store import destinations, images, outbox, restoring, results, studies
from cxr_daemon.store.database import Database, Transaction
from cxr_daemon.store.outbox import Rank, State

DOUBT_AFTER_RESTORE = 7 * 86400
"""For this long after a restore, a new message may repeat one that the lost store had sent."""


@dataclass(frozen=True)
class OrderState:
    """An order with all that is under it."""

    order: Order
    studies: Sequence[Study]
    images: Sequence[Image]
    history: dict[int, list[Told]]
    """By the destination's id."""

    @classmethod
    def load(cls, transaction: Transaction, order: Order) -> "OrderState":
        return cls(
            order,
            studies.of_order(transaction, order.id),
            images.of_order(transaction, order.id),
            outbox.history(transaction, order.id),
        )

    def is_recent(self) -> bool:
        """Tell whether any of the order's standing images has arrived in the last few days."""
        since = time.time() - CURRENT_DAYS * 86400
        return any(image.stands and image.received_at > since for image in self.images)

    def scope_of_changes(self) -> Scope:
        """Return how much a change to the order justifies sending. Old and reported orders get no further flags."""
        if self.is_recent() and not self.order.is_reported:
            return Scope.UPDATES
        return Scope.RETRACTIONS


class Messenger:
    """Queues messages for the destinations of one configuration."""

    def __init__(self, database: Database, config: Config) -> None:
        self.database = database
        self.config = config
        self.destination_ids = destinations.register(database, config.destinations)
        self._restored_at = restoring.last_restore(database)

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Open a transaction in which messages may be built. What is slow to load is loaded before any lock is held."""
        reporting.load_builders(self.config.destinations)
        return self.database.write()

    def write_together(self, work: Callable[[Transaction], None]) -> None:
        """Do the same for short work that is safe to repeat, and so can share its sync with other threads."""
        reporting.load_builders(self.config.destinations)
        self.database.write_together(work)

    def bring_up_to_date(
        self,
        transaction: Transaction,
        state: OrderState,
        occasion: Occasion,
        original: reporting.Original = reporting.NO_ORIGINAL,
        restored_from: float | None = None,
    ) -> None:
        """Sum up an order's studies, and cancel and queue messages as the rules say.

        For work from a backup, `restored_from` is when its image arrived. Its messages bear that time, and are held.
        """
        standing = [image for image in state.images if image.stands]
        for study in state.studies:
            studies.sum_up(transaction, study, state.order, [image for image in standing if image.study_id == study.id])
        if self.config.shadow:
            occasion = Occasion(Scope.RETRACTIONS, occasion.token, withdrawal=occasion.withdrawal)
        if occasion.scope == Scope.RETRACTIONS and not state.is_recent():
            occasion = replace(occasion, is_late=True)
        created = datetime.fromtimestamp(restored_from or time.time()).astimezone()
        queued_as = State.PENDING
        if restored_from or self._rests_on_backup(standing, occasion):
            queued_as = State.HELD
        may_be_repeat = queued_as == State.HELD or time.time() < self._restored_at + DOUBT_AFTER_RESTORE
        by_id = {image.id: image for image in state.images}
        for destination in self.config.destinations:
            destination_id = self.destination_ids[destination.name]
            decided = plan(state.order, standing, state.history.get(destination_id, ()), destination, occasion)
            if decided.cancel:
                outbox.cancel(transaction, destination_id, [study.id for study in state.studies], decided.cancel)
            for statement in decided.send:
                report = _report(transaction, statement, state, occasion, created)
                if report.withdraws:  # Its image may be another than the one at hand.
                    messages = reporting.messages(report, destination)
                else:
                    messages = reporting.messages(report, destination, original)
                image = by_id.get(statement.image_id or 0)
                rank = _rank(statement, image)
                outbox.add(transaction, destination_id, statement, messages, image, rank, queued_as, may_be_repeat)

    def _rests_on_backup(self, standing: Sequence[Image], occasion: Occasion) -> bool:
        """Tell whether an update would repeat results from before a restore, which may have been withdrawn since."""
        is_update = occasion.image_id is None and occasion.scope != Scope.RETRACTIONS
        return is_update and all(image.received_at < self._restored_at for image in standing)


def _report(
    transaction: Transaction, statement: Statement, state: OrderState, occasion: Occasion, created: datetime
) -> Report:
    verdict = statement.verdict
    if verdict is None:  # A withdrawal repeats what it can of the result that it takes back, which may be erased.
        stored = results.verdicts(transaction, [statement.result_id or 0])
        verdict = next(iter(stored.values()), Verdict(statement.outcome))
    return Report(
        header=statement.header,
        verdict=verdict,
        withdraws=statement.withdraws,
        id=statement.id,
        created=created,
        withdrawal=statement.withdrawal or occasion.withdrawal,
        study_key=next(study.key for study in state.studies if study.id == statement.study_id),
        prior=statement.prior,
        raises_priority=statement.priority is not None,
    )


def _rank(statement: Statement, image: Image | None) -> Rank:
    if not statement.is_urgent:
        return Rank.ROUTINE
    if image and image.purpose == Purpose.CATCH_UP and not statement.withdraws:
        return Rank.URGENT_AGAIN
    return Rank.URGENT
