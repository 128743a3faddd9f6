"""Patients, and what they and their images were called before."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.identity import PatientDetails
from cxr_daemon.domain.orders import Image, Patient
from cxr_daemon.store.database import NOW, Transaction, insert, lock
from cxr_daemon.store.schema import former_identities, patients
from cxr_daemon.store.serialising import INDEXED_LENGTH, dump_details, load_details

_BY_ID = sa.select(patients).where(patients.c.id == sa.bindparam("patient"))
_LOCKED = _BY_ID.with_for_update(key_share=True)
_BY_PATIENT_ID = sa.select(patients).where(patients.c.patient_id == sa.bindparam("wanted")).order_by(patients.c.id)
_ADD = patients.insert()
_ADD_FORMER = former_identities.insert().values(ended_at=NOW)


def with_patient_id(connection: sa.Connection, patient_id: str, issuer: str = "") -> list[Patient]:
    """Return the patients who have this ID, or had it before a merge. An absent issuer matches any other."""
    rows = connection.execute(_BY_PATIENT_ID, {"wanted": patient_id[:INDEXED_LENGTH]}).all()
    rows = [row for row in rows if patient_id and (not issuer or row.issuer in ("", issuer))]
    found = {}
    for row in sorted(rows, key=lambda row: row.issuer != issuer):
        if row.merged_into:
            row = connection.execute(_BY_ID, {"patient": row.merged_into}).one()
        found[row.id] = _to_patient(row)
    return list(found.values())


def candidates(transaction: Transaction, details: PatientDetails) -> list[Patient]:
    """Return and lock the patients whom these details may mean, the one with the same issuer first."""
    if not details.patient_id:
        return []
    lock(transaction, f"patient {details.patient_id}")
    found = with_patient_id(transaction, details.patient_id, details.issuer)
    return [locked(transaction, patient.id) for patient in found]


def choose(found: list[Patient], details: PatientDetails) -> Patient | None:
    """Pick the one of the candidates who is meant. An ID without an issuer is ambiguous if several issuers use it."""
    if len(found) == 1 or (found and (details.issuer or not found[0].details.issuer)):
        return found[0]
    return None


def locked(transaction: Transaction, patient: int) -> Patient:
    """Return a patient, and keep other transactions from changing anything of theirs until this one ends."""
    return _to_patient(transaction.execute(_LOCKED, {"patient": patient}).one())


def add(transaction: Transaction, details: PatientDetails) -> Patient:
    return Patient(insert(transaction, _ADD, dump_details(details)), details)


def save(transaction: Transaction, patient: Patient) -> None:
    transaction.execute(patients.update().where(patients.c.id == patient.id).values(dump_details(patient.details)))


def retire(transaction: Transaction, retired: Patient, survivor: Patient) -> None:
    """Make a patient's ID, and every ID that was merged into it, lead to the survivor."""
    theirs = (patients.c.id == retired.id) | (patients.c.merged_into == retired.id)
    transaction.execute(patients.update().where(theirs).values(merged_into=survivor.id))
    history = former_identities.update().where(former_identities.c.patient == retired.id)
    transaction.execute(history.values(patient=survivor.id))


def remember_details(
    transaction: Transaction, patient: int, details: PatientDetails, study_id: int | None = None
) -> None:
    """Record what a patient was called until the RIS changed it, or until a further image of one study did."""
    place = {"patient": patient, "study_id": study_id, "accession": "", "study_uid": ""}
    transaction.execute(_ADD_FORMER, place | dump_details(details))


def remember_image(transaction: Transaction, patient: int, image: Image) -> None:
    """Record the identity that an image had until a correction changed it."""
    header = image.header
    place = {"patient": patient, "study_id": image.study_id, "image_id": image.id}
    numbers = {"accession": header.accession[:INDEXED_LENGTH], "study_uid": header.study_uid}
    transaction.execute(_ADD_FORMER, {**place, **dump_details(header.patient), **numbers})


def is_outdated(
    transaction: Transaction, patient: int, details: PatientDetails, study_ids: Collection[int] = ()
) -> bool:
    """Tell whether a patient had these demographics until the RIS, or a correction in these studies, changed them."""
    where = former_identities.c.study_id.is_(None) | former_identities.c.study_id.in_(study_ids)
    rows = transaction.execute(sa.select(former_identities).where(former_identities.c.patient == patient, where)).all()
    return any(row.patient_name and details.patient_name and not details.contradicts(load_details(row)) for row in rows)


def studies_left(transaction: Transaction, image_ids: Collection[int]) -> set[int]:
    """Return the studies that these images were in before their corrections."""
    query = sa.select(former_identities.c.study_id).where(former_identities.c.image_id.in_(image_ids))
    return set(transaction.scalars(query))


def _to_patient(row: Any) -> Patient:
    return Patient(row.id, load_details(row))
