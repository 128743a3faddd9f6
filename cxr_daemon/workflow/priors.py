"""Comparing a flagged image with the patient's previous one."""

import uuid
from dataclasses import replace

from cxr_daemon.domain.messaging import Occasion
from cxr_daemon.domain.orders import Image, as_prior
from cxr_daemon.domain.records import Prior
from cxr_daemon.store import images, orders
from cxr_daemon.store.database import Transaction
from cxr_daemon.workflow.messenger import Messenger, OrderState


def attach_prior(messenger: Messenger, image_id: int, prior_id: int) -> bool:
    """Record what a scored earlier image showed, and tell the HL7 and FHIR destinations that have the flag.

    Returns False if either image is gone or withdrawn, or the two are not, or no longer, of one patient.
    """
    with messenger.transaction() as transaction:
        image, earlier = images.current(transaction, image_id), images.current(transaction, prior_id)
        if not (image and image.stands and earlier and earlier.study_id and earlier.verdict) or earlier.withdrawn:
            return False
        order = orders.locked_for(transaction, image)
        if orders.locked_for(transaction, earlier).patient != order.patient:
            return False
        if images.current(transaction, image_id) != image:
            return False
        _set_prior(messenger, transaction, image, as_prior(earlier))
    return True


def drop_comparisons(messenger: Messenger, transaction: Transaction, earlier: Image) -> None:
    """Take back the comparisons with an image that is withdrawn, or has turned out to be another patient's.

    `earlier` is the image as it was, in the study that it had.
    """
    patient = orders.locked_for(transaction, earlier).patient
    for image in images.compared_with(transaction, patient, earlier.id):
        _set_prior(messenger, transaction, image, None)


def _set_prior(messenger: Messenger, transaction: Transaction, image: Image, prior: Prior | None) -> None:
    images.save(transaction, replace(image, prior=prior))
    state = OrderState.load(transaction, orders.locked_for(transaction, image))
    messenger.bring_up_to_date(transaction, state, Occasion(state.scope_of_changes(), uuid.uuid4().hex))
