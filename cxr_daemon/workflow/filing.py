"""Finding, or making, the patient, the order and the study that an image's header names."""

import hashlib
from dataclasses import dataclass, replace

from cxr_daemon.domain.identity import PatientDetails
from cxr_daemon.domain.orders import Image, Order, Patient, Study
from cxr_daemon.domain.records import Header
from cxr_daemon.store import orders, patients, studies
from cxr_daemon.store.database import Transaction, lock


@dataclass(frozen=True)
class Place:
    order: Order
    study: Study
    studies: list[Study]
    """All of the order's."""
    is_new: bool
    """Whether the study is the order's first, and was made just now."""


def find_place(transaction: Transaction, image: Image) -> Place:
    """Return where an image belongs, with its patient locked."""
    header = image.header
    order, known = _find_order(transaction, header)
    siblings = []
    if order:
        siblings = studies.of_order(transaction, order.id)
    else:
        order = _add_order(transaction, header, known)
    for study in siblings:
        if study.uid == header.study_uid:
            return Place(order, study, siblings, is_new=False)
    study = studies.add(transaction, order, header.study_uid, _free_key(transaction, header, order), image.received_at)
    return Place(order, study, [*siblings, study], is_new=not siblings)


def learn_from(transaction: Transaction, place: Place, header: Header, is_correction: bool) -> Order:
    """Update an order with what one of its images says, and return it."""
    order = place.order
    details = _details_after(transaction, place, header.patient, is_correction)
    context = order.context.completed_by(header.context)
    if is_correction and not order.is_from_ris:
        context = header.context.completed_by(order.context)
    changed = replace(order, details=details, context=replace(context, status=order.context.status))
    if changed != order:
        orders.save(transaction, changed)
    if details != order.details:
        studies.index(transaction, changed)
    return changed


def _find_order(transaction: Transaction, header: Header) -> tuple[Order | None, list[Patient]]:
    """Return the header's order if it is known, and the patients whom the header may mean."""
    if not header.patient_id:  # Without an ID, nothing ties two studies to one patient.
        lock(transaction, f"study {header.study_key}")
        if study := studies.with_key(transaction, header.study_key):
            return orders.locked(transaction, study.order_id), []
    known = patients.candidates(transaction, header.patient)
    for patient in known:
        if order := orders.find(transaction, patient.id, header.accession, header.study_uid):
            return order, known
    return None, known


def _add_order(transaction: Transaction, header: Header, known: list[Patient]) -> Order:
    details = header.patient
    patient = patients.choose(known, details)
    if patient is None:
        patient = patients.add(transaction, details)
    elif _is_retired(details, patient.details) or patients.is_outdated(transaction, patient.id, details):
        details = patient.details  # The device still has what the RIS has changed since.
    elif details.issuer and not patient.details.issuer:
        patients.save(transaction, replace(patient, details=replace(patient.details, issuer=details.issuer)))
    return orders.add(transaction, Order(0, patient.id, details, header.accession, header.context))


def _details_after(
    transaction: Transaction, place: Place, stated: PatientDetails, is_correction: bool
) -> PatientDetails:
    """Decide between an order's patient details and those of one of its images."""
    order = place.order
    if _is_retired(stated, order.details):
        return order.details
    if not stated.contradicts(order.details):
        return order.details.completed_by(stated)
    if not is_correction:
        study_ids = [study.id for study in place.studies]
        if order.is_from_ris or patients.is_outdated(transaction, order.patient, stated, study_ids):
            return order.details
        patients.remember_details(transaction, order.patient, order.details, place.study.id)
    return replace(stated, issuer=stated.issuer or order.details.issuer)


def _is_retired(stated: PatientDetails, current: PatientDetails) -> bool:
    """Tell whether a header found its patient through an ID that the RIS has merged or changed."""
    return stated.patient_id != current.patient_id


def _free_key(transaction: Transaction, header: Header, order: Order) -> str:
    """Choose a new study's key. Two issuers' patients can have the same ID, and so the same first choice."""
    if studies.with_key(transaction, header.study_key) is None:
        return header.study_key
    return hashlib.sha256(f"{header.study_key} {order.id}".encode()).hexdigest()[:40]
