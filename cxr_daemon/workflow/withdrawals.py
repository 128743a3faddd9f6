"""Withdrawing results at the word of a person or of a rejection note, and taking that back."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import replace

from cxr_daemon.domain.messaging import Occasion, Scope
from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.records import Withdrawal
from cxr_daemon.store import conflicts, images, orders, rejections
from cxr_daemon.store.database import Transaction
from cxr_daemon.workflow.messenger import Messenger, OrderState
from cxr_daemon.workflow.priors import drop_comparisons


def withdraw(messenger: Messenger, image_ids: Collection[int]) -> list[Image]:
    """Withdraw images for an operator. Returns the disputed copies that now stand in their place."""
    reinstated = []
    with messenger.transaction() as transaction:
        rivals = [conflicts.disputing(transaction, image_id) for image_id in image_ids]
        _withdraw(messenger, transaction, image_ids, Withdrawal.BY_OPERATOR)
        for waiting in filter(None, rivals):
            reinstated += _reinstate(messenger, transaction, waiting[:1], Withdrawal.DISPUTED)
    return reinstated


def undo(messenger: Messenger, image_ids: Collection[int]) -> list[Image]:
    """Let images that an operator withdrew stand again, and return them."""
    with messenger.transaction() as transaction:
        return _reinstate(messenger, transaction, image_ids, Withdrawal.BY_OPERATOR)


def reject(messenger: Messenger, sop_instance_uids: Sequence[str]) -> list[Image]:
    """Withdraw the images that a rejection note names, now or when they arrive. Returns those that were here."""
    with messenger.transaction() as transaction:
        rejections.add(transaction, sop_instance_uids)
        named = images.filed_with_uids(transaction, sop_instance_uids)
        return _withdraw(messenger, transaction, named, Withdrawal.REJECTED)


def _withdraw(
    messenger: Messenger, transaction: Transaction, image_ids: Collection[int], reason: Withdrawal
) -> list[Image]:
    chosen = [image for image in _locked(transaction, image_ids) if image.withdrawal in (None, Withdrawal.DISPUTED)]
    for image in chosen:
        images.save(transaction, replace(image, withdrawal=reason))
    # Orders are looked at only now, so that no image is announced as what is left and then withdrawn itself.
    for image in chosen:
        _tell(messenger, transaction, image, Occasion(Scope.RETRACTIONS, uuid.uuid4().hex, withdrawal=reason))
    for image in chosen:
        drop_comparisons(messenger, transaction, image)
    return chosen


def _reinstate(
    messenger: Messenger, transaction: Transaction, image_ids: Collection[int], reason: Withdrawal
) -> list[Image]:
    chosen = [image for image in _locked(transaction, image_ids) if image.withdrawal == reason]
    for image in chosen:
        images.save(transaction, replace(image, withdrawal=None))
    for image in chosen:
        _tell(messenger, transaction, image, Occasion(Scope.NEWS, uuid.uuid4().hex, image.id))
    return chosen


def _locked(transaction: Transaction, image_ids: Collection[int]) -> list[Image]:
    """Return those of the images that are in a study, as they are once their patients are locked."""
    found = []
    for image_id in image_ids:
        image = images.current(transaction, image_id)
        if image and image.study_id:
            orders.locked_for(transaction, image)
            found.append(images.current(transaction, image_id) or image)
    return found


def _tell(messenger: Messenger, transaction: Transaction, image: Image, occasion: Occasion) -> None:
    order = orders.locked_for(transaction, image)
    messenger.bring_up_to_date(transaction, OrderState.load(transaction, order), occasion)
