"""Images, each with its standing result."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image, Purpose
from cxr_daemon.domain.records import Header, Withdrawal
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import patients, results, serialising
from cxr_daemon.store.database import NOW, Database, Transaction, in_chunks, insert
from cxr_daemon.store.schema import former_identities, images, orders, studies
from cxr_daemon.store.serialising import INDEXED_LENGTH

REPORTED = (images.c.purpose == Purpose.LIVE) | (images.c.purpose == Purpose.CATCH_UP)
STANDING = images.c.withdrawal.is_(None) & REPORTED
"""The condition for an image that counts in the worklist and in the site's figures."""

_ALL = sa.select(images).order_by(images.c.id)
_BY_ID = _ALL.where(images.c.id == sa.bindparam("image"))
_OTHERS_BY_UID = _ALL.where(images.c.sop_instance_uid == sa.bindparam("uid"), images.c.id != sa.bindparam("image"))
_OF_ORDER = _ALL.join(studies, studies.c.id == images.c.study_id).where(studies.c.order_id == sa.bindparam("order"))
_ADD = images.insert().values(received_at=NOW)
_UPDATE = images.update().where(images.c.id == sa.bindparam("image"))
_DELETE = images.delete().where(images.c.id == sa.bindparam("image"))


def get(database: Database, image_id: int) -> Image | None:
    with database.read() as connection:
        return current(connection, image_id)


def by_id(database: Database, image_ids: Collection[int]) -> dict[int, Image]:
    return {image.id: image for image in _read(database, _ALL.where(images.c.id.in_(image_ids)))}


def with_uid(database: Database, sop_instance_uid: str) -> list[Image]:
    with database.read() as connection:
        return same_uid(connection, sop_instance_uid)


def with_study_uid(database: Database, study_uid: str) -> list[Image]:
    return _read(database, _ALL.where(images.c.study_uid == study_uid[:INDEXED_LENGTH]))


def with_accession(database: Database, accession: str) -> list[Image]:
    """Return the images under an accession number, and as withdrawn those that a correction took from it."""
    accession = accession[:INDEXED_LENGTH]
    present = _read(database, _ALL.where(images.c.accession == accession))
    return [*_departed(database, former_identities.c.accession == accession), *present]


def of_study(database: Database, study_id: int) -> list[Image]:
    """Return a study's images, and as withdrawn those that a correction took from it."""
    present = _read(database, _ALL.where(images.c.study_id == study_id))
    return [*_departed(database, former_identities.c.study_id == study_id), *present]


def of_studies(database: Database, study_ids: Sequence[int]) -> list[Image]:
    """Return the images that some studies have now."""
    return _read(database, _ALL.where(images.c.study_id.in_(study_ids)))


def of_patient_id(database: Database, patient_id: str) -> list[Image]:
    """Return the images that have this patient ID, or had it, and those of a patient who has or had it."""
    patient_id = patient_id[:INDEXED_LENGTH]
    with database.read() as connection:
        records = [patient.id for patient in patients.with_patient_id(connection, patient_id)]
    their_studies = sa.select(studies.c.id).join(orders).where(orders.c.patient.in_(records))
    present = {
        image.id: image
        for condition in (images.c.study_id.in_(their_studies), images.c.patient_id == patient_id)
        for image in _read(database, _ALL.where(condition))
    }
    return [*_departed(database, former_identities.c.patient.in_(records)), *present.values()]


def known_uids(database: Database, sop_instance_uids: Sequence[str]) -> set[str]:
    """Return those of the UIDs that have arrived, whatever became of them."""
    query, known = sa.select(images.c.sop_instance_uid), set[str]()
    for uids in in_chunks(sop_instance_uids):
        some = query.where(images.c.sop_instance_uid.in_(uids))
        known.update(row.sop_instance_uid for row in database.rows(some))
    return known


def current(connection: sa.Connection, image_id: int) -> Image | None:
    return next(iter(_load(connection, _BY_ID, {"image": image_id})), None)


def same_uid(connection: sa.Connection, sop_instance_uid: str, other_than: int = 0) -> list[Image]:
    parameters = {"uid": sop_instance_uid[:INDEXED_LENGTH], "image": other_than}
    return _load(connection, _OTHERS_BY_UID, parameters)


def filed_with_uids(connection: sa.Connection, sop_instance_uids: Sequence[str]) -> list[int]:
    """Return the ids of the images under these UIDs that are in a study."""
    query = sa.select(images.c.id, images.c.study_id)
    found = []
    for uids in in_chunks(sop_instance_uids):
        some = query.where(images.c.sop_instance_uid.in_(uids))
        found += [row.id for row in connection.execute(some) if row.study_id]
    return found


def of_order(connection: sa.Connection, order_id: int) -> list[Image]:
    return _load(connection, _OF_ORDER, {"order": order_id})


def compared_with(connection: sa.Connection, patient: int, prior_id: int) -> list[Image]:
    """Return those of a patient's images that have a certain image as their prior."""
    their_studies = sa.select(studies.c.id).join(orders).where(orders.c.patient == patient)
    compared = _load(connection, _ALL.where(images.c.study_id.in_(their_studies), images.c.prior.is_not(None)), {})
    return [image for image in compared if image.prior and image.prior.image_id == prior_id]


def add(transaction: Transaction, header: Header, caller: str, file: str | None, purpose: Purpose) -> int:
    return insert(transaction, _ADD, {**_header_columns(header, caller), "file": file, "purpose": purpose})


def add_ignored(
    database: Database, header: Header, caller: str, verdict: Verdict, purpose: Purpose = Purpose.LIVE
) -> int | None:
    """List an object that is not for us. Returns its id, or None if it is listed already, for the same reason."""
    with database.write() as transaction:
        for earlier in same_uid(transaction, header.sop_instance_uid):
            if earlier.outcome != Outcome.IGNORED:
                continue
            if (earlier.header.study_key, earlier.verdict, earlier.purpose) == (header.study_key, verdict, purpose):
                return None
            remove(transaction, earlier.id)
        image_id = add(transaction, header, caller, None, purpose)
        results.add(transaction, image_id, verdict)
    return image_id


def save(transaction: Transaction, image: Image) -> None:
    """Write all of an image but its result."""
    values = {
        **_header_columns(image.header, image.caller),
        **{name: getattr(image, name) for name in ("study_id", "purpose", "file", "withdrawal", "sketch", "digest")},
        "prior": serialising.dump_prior(image.prior),
    }
    transaction.execute(_UPDATE, {"image": image.id, **values})


def remove(transaction: Transaction, image_id: int) -> None:
    transaction.execute(_DELETE, {"image": image_id})


def _header_columns(header: Header, caller: str) -> dict[str, Any]:
    indexed = ("sop_instance_uid", "study_uid", "patient_id", "accession", "study_date")
    return {
        **{name: getattr(header, name)[:INDEXED_LENGTH] for name in indexed},
        "caller": caller,
        "device": (header.device or caller)[:INDEXED_LENGTH],
        "header": serialising.dump_header(header),
    }


def _read(database: Database, query: sa.Select[Any]) -> list[Image]:
    with database.read() as connection:
        return _load(connection, query, {})


def _load(connection: sa.Connection, query: sa.Select[Any], parameters: dict[str, Any]) -> list[Image]:
    rows = connection.execute(query, parameters).all()
    verdicts = results.verdicts(connection, [row.result_id for row in rows if row.result_id])
    return [
        Image(
            id=row.id,
            header=serialising.load_header(row.header),
            caller=row.caller,
            received_at=row.received_at,
            file=row.file,
            purpose=Purpose(row.purpose),
            study_id=row.study_id,
            result_id=row.result_id,
            verdict=verdicts.get(row.result_id),
            sketch=row.sketch,
            digest=row.digest,
            withdrawal=row.withdrawal and Withdrawal(row.withdrawal),
            prior=serialising.load_prior(row.prior),
        )
        for row in rows
    ]


def _departed(database: Database, condition: sa.ColumnElement[bool]) -> list[Image]:
    """Return images as they were in the studies that corrections took them from."""
    query = sa.select(former_identities).join(images, images.c.id == former_identities.c.image_id)
    query = query.where(condition, images.c.study_id != former_identities.c.study_id)
    latest = {(row.image_id, row.study_id): row for row in database.rows(query.order_by(former_identities.c.id))}
    moved = by_id(database, [image_id for image_id, _ in latest])
    departed = []
    for row in latest.values():
        if image := moved.get(row.image_id):
            header = image.header.with_patient(serialising.load_details(row))
            header = replace(header, accession=row.accession, study_uid=row.study_uid)
            was = {"header": header, "study_id": row.study_id, "withdrawal": Withdrawal.CORRECTED}
            departed.append(replace(image, moved_to=image.study_id, **was))
    return departed
