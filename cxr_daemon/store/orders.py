"""Orders. Whoever changes an order, or anything under it, first locks its patient."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image, Order
from cxr_daemon.store import patients, serialising
from cxr_daemon.store.database import NOW, Database, Transaction, insert
from cxr_daemon.store.schema import orders, studies
from cxr_daemon.store.serialising import INDEXED_LENGTH

_ALL = sa.select(orders).order_by(orders.c.id)
_BY_ID = _ALL.where(orders.c.id == sa.bindparam("order"))
_OF_PATIENT = _ALL.where(orders.c.patient == sa.bindparam("patient"))
_BY_ACCESSION = _OF_PATIENT.where(orders.c.accession == sa.bindparam("accession"))
_WITHOUT_ACCESSION = _OF_PATIENT.join(studies).where(orders.c.accession == "", studies.c.uid == sa.bindparam("uid"))
_ORDER_OF_STUDY = sa.select(studies.c.order_id).where(studies.c.id == sa.bindparam("study"))
_ADD = orders.insert().values(changed_at=NOW)
_UPDATE = orders.update().where(orders.c.id == sa.bindparam("order")).values(changed_at=NOW)


def by_id(database: Database, order_ids: Collection[int]) -> dict[int, Order]:
    return {row.id: _to_order(row) for row in database.rows(_ALL.where(orders.c.id.in_(order_ids)))}


def with_accession(connection: sa.Connection, accession: str) -> list[Order]:
    query = _ALL.where(orders.c.accession == accession[:INDEXED_LENGTH])
    return [_to_order(row) for row in connection.execute(query)]


def of_patient(connection: sa.Connection, patient: int) -> list[Order]:
    return [_to_order(row) for row in connection.execute(_OF_PATIENT, {"patient": patient})]


def find(transaction: Transaction, patient: int, accession: str, study_uid: str = "") -> Order | None:
    """Look up a patient's order by its accession number, or by its study if it has none."""
    if accession:
        rows = transaction.execute(_BY_ACCESSION, {"patient": patient, "accession": accession[:INDEXED_LENGTH]})
    else:
        rows = transaction.execute(_WITHOUT_ACCESSION, {"patient": patient, "uid": study_uid})
    return next(map(_to_order, rows.all()), None)


def locked(transaction: Transaction, order_id: int) -> Order:
    """Return an order as it is once its patient is locked."""
    patients.locked(transaction, transaction.execute(_BY_ID, {"order": order_id}).one().patient)
    return _to_order(transaction.execute(_BY_ID, {"order": order_id}).one())


def locked_for(transaction: Transaction, image: Image) -> Order:
    """Return the order of an image that is in a study, as it is once its patient is locked."""
    return locked(transaction, transaction.execute(_ORDER_OF_STUDY, {"study": image.study_id}).scalar_one())


def add(transaction: Transaction, order: Order) -> Order:
    """Store a new order, and return it with its id."""
    return replace(order, id=insert(transaction, _ADD, _columns(order)))


def save(transaction: Transaction, order: Order) -> None:
    transaction.execute(_UPDATE, {"order": order.id, **_columns(order)})


def move_all(transaction: Transaction, retired: int, survivor: int) -> None:
    """Give one patient's orders to another."""
    transaction.execute(orders.update().where(orders.c.patient == retired).values(patient=survivor))


def absorb(transaction: Transaction, survivor: Order, duplicate: Order) -> None:
    """Move the studies of a duplicate order, and so their messages, to the surviving one."""
    transaction.execute(studies.update().where(studies.c.order_id == duplicate.id).values(order_id=survivor.id))
    transaction.execute(orders.delete().where(orders.c.id == duplicate.id))


def _columns(order: Order) -> dict[str, Any]:
    return {
        "patient": order.patient,
        **serialising.dump_details(order.details),
        "accession": order.accession[:INDEXED_LENGTH],
        "context": serialising.dump_context(order.context),
        "is_from_ris": order.is_from_ris,
        "reported_at": order.reported_at,
        "report_text": order.report_text,
    }


def _to_order(row: Any) -> Order:
    details, context = serialising.load_details(row), serialising.load_context(row.context)
    return Order(
        row.id, row.patient, details, row.accession, context, row.is_from_ris, row.reported_at, row.report_text
    )
