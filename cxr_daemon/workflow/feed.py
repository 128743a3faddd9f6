"""Applying the RIS's news: orders, final reports, and changed or merged patients."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace

from cxr_daemon.domain.feed import News, OrderNews, PatientNews
from cxr_daemon.domain.identity import OrderStatus, PatientDetails
from cxr_daemon.domain.messaging import Occasion, Scope
from cxr_daemon.domain.orders import Order, Patient
from cxr_daemon.errors import UnusableMessage
from cxr_daemon.store import arrivals, orders, patients, studies
from cxr_daemon.store.database import Database, Transaction
from cxr_daemon.workflow.messenger import Messenger, OrderState


def of_concern(database: Database, news: Sequence[News]) -> list[News]:
    """Keep the news about radiography, and about the patients and orders that we have. This only reads."""
    return [each for each in news if _is_of_concern(database, each)]


def apply(messenger: Messenger, news: Sequence[News]) -> None:
    """Store one message's news, and queue the messages that follow from them, in one transaction."""

    def apply_all(transaction: Transaction) -> None:
        for each in news:
            if isinstance(each, OrderNews):
                _apply_order(messenger, transaction, each)
            else:
                _apply_patient(messenger, transaction, each)

    messenger.write_together(apply_all)


def _is_of_concern(database: Database, news: News) -> bool:
    if isinstance(news, PatientNews):
        return any(_has_patient(database, details) for details in (news.patient, news.retired) if details)
    if news.is_radiography or arrivals.is_waiting(database, news.patient.patient_id, news.number):
        return True
    with database.read() as connection:
        known = patients.with_patient_id(connection, news.patient.patient_id, news.patient.issuer)
        return any(news.matching(orders.of_patient(connection, patient.id)) for patient in known)


def _has_patient(database: Database, details: PatientDetails) -> bool:
    """Tell whether we have a patient. One whose first image is still waiting has no record yet."""
    if arrivals.is_waiting(database, details.patient_id):
        return True
    with database.read() as connection:
        return bool(patients.with_patient_id(connection, details.patient_id, details.issuer))


def _apply_order(messenger: Messenger, transaction: Transaction, news: OrderNews) -> None:
    known = patients.candidates(transaction, news.patient)
    matching = news.matching([order for patient in known for order in orders.of_patient(transaction, patient.id)])
    for order in matching:
        if (restated := _restated(order, news)) != order:
            _save(messenger, transaction, order, restated)
    if matching:
        return
    patient = patients.choose(known, news.patient) or patients.add(transaction, news.patient)
    if news.patient.issuer and not patient.details.issuer:
        patients.save(transaction, replace(patient, details=replace(patient.details, issuer=news.patient.issuer)))
    details = news.patient
    if details.patient_id != patient.details.patient_id:  # The ID has been merged into another.
        details = patient.details
    context = replace(news.context, status=news.status or news.context.status)
    orders.add(transaction, _with_report(Order(0, patient.id, details, news.number, context, is_from_ris=True), news))


def _restated(order: Order, news: OrderNews) -> Order:
    status = order.context.status
    if news.status and status != OrderStatus.REPORTED:
        status = news.status
    order = replace(order, context=replace(news.context.completed_by(order.context), status=status), is_from_ris=True)
    if news.report:  # It may have been begun before the patient's details changed, so it does not restate them.
        return _with_report(order, news)
    if news.patient.patient_id != order.details.patient_id:  # The ID has been merged into another.
        return order
    return replace(order, details=news.patient.completed_by(order.details))


def _with_report(order: Order, news: OrderNews) -> Order:
    if news.report is None:
        return order
    reported_at = order.reported_at or min(news.report.signed_at or time.time(), time.time())
    return replace(order, reported_at=reported_at, report_text=news.report.applied_to(order.report_text or ""))


def _apply_patient(messenger: Messenger, transaction: Transaction, news: PatientNews) -> None:
    stated = news.patient
    survivor = _known(transaction, stated)
    if news.retired:
        survivor = _merged(transaction, news.retired, stated, survivor)
    elif survivor is None:  # The patient's first image is still waiting.
        survivor = patients.add(transaction, stated)
    details = survivor.details
    if stated.patient_id == details.patient_id:  # Otherwise the message speaks of an ID that has been merged since.
        details = stated.completed_by(details)
    if details.contradicts(survivor.details):
        patients.remember_details(transaction, survivor.id, survivor.details)
    patients.save(transaction, replace(survivor, details=details))
    for order in _without_duplicates(transaction, orders.of_patient(transaction, survivor.id)):
        restated = replace(order, details=details.completed_by(order.details))
        if restated != order or news.retired:
            _save(messenger, transaction, order, restated)


def _merged(transaction: Transaction, old: PatientDetails, new: PatientDetails, survivor: Patient | None) -> Patient:
    """Make an old patient ID lead to the new one, and return the patient who has that."""
    retired = _known(transaction, old) or patients.add(transaction, old)
    if survivor and survivor.id != retired.id:
        patients.retire(transaction, retired, survivor)
        orders.move_all(transaction, retired.id, survivor.id)
        patients.remember_details(transaction, survivor.id, retired.details)
        return survivor
    if retired.details.patient_id != old.patient_id and survivor:
        return survivor  # The merge is known already.
    # The new ID has no record, so the old record takes it, and the old ID gets one that points there.
    renamed = replace(retired, details=replace(retired.details, patient_id=new.patient_id, issuer=new.issuer))
    patients.retire(transaction, patients.add(transaction, retired.details), renamed)
    patients.remember_details(transaction, retired.id, retired.details)
    return renamed


def _known(transaction: Transaction, details: PatientDetails) -> Patient | None:
    found = patients.candidates(transaction, details)
    patient = patients.choose(found, details)
    if found and patient is None:
        raise UnusableMessage("several issuers use that patient ID, and the message names none")
    return patient


def _without_duplicates(transaction: Transaction, theirs: list[Order]) -> list[Order]:
    """Join the orders that a merge has left under one accession number, and return the patient's orders."""
    kept: dict[object, Order] = {}
    for order in sorted(theirs, key=lambda order: (not order.is_reported, not order.is_from_ris)):
        first = kept.setdefault(order.accession or order.id, order)
        if first is not order:
            orders.absorb(transaction, first, order)
            kept[order.accession] = replace(first, context=first.context.completed_by(order.context))
    return list(kept.values())


def _save(messenger: Messenger, transaction: Transaction, old: Order, new: Order) -> None:
    """Store a changed order, and bring its studies and its destinations up to date."""
    orders.save(transaction, new)
    if old.details.contradicts(new.details):
        patients.remember_details(transaction, new.patient, old.details)
    studies.index(transaction, new)
    state = OrderState.load(transaction, new)
    scope = state.scope_of_changes()
    is_other_class = old.context.patient_class not in ("", "U", new.context.patient_class)
    if scope == Scope.UPDATES and is_other_class:
        scope = Scope.NEWS  # A destination that takes only the new class has heard nothing yet.
    messenger.bring_up_to_date(transaction, state, Occasion(scope, uuid.uuid4().hex))
