"""Identity conflicts: one picture under two identities, where no rule can say which is right.

A conflict is open for as long as its cause lasts, so a correction, a merge or a withdrawal ends it by itself.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.records import Withdrawal
from cxr_daemon.store.database import NOW, Database, Transaction, lock
from cxr_daemon.store.images import STANDING
from cxr_daemon.store.schema import conflicts, images, orders, studies


class ConflictKind(StrEnum):
    SAME_PICTURE = "same_picture"
    """Two patients have the same picture, under different SOP Instance UIDs. Both results stand."""
    IDENTITY_RETURNED = "identity_returned"
    """An image came back under an identity that had been corrected. Only the corrected one stands."""


@dataclass(frozen=True)
class Party:
    """One side of a conflict."""

    image_id: int
    study_id: int
    accession: str
    patient_id: str


@dataclass(frozen=True)
class Conflict:
    id: int
    kind: ConflictKind
    found_at: float
    later: Party
    earlier: Party | None
    """None if the corrected copy is ignored, or has been erased."""


class _Side:
    """One of a conflict's images, with its study and its order. SQLite would build a nested join of them whole."""

    def __init__(self, name: str) -> None:
        self.image, self.study, self.order = (
            table.alias(f"{name}_{table.name}") for table in (images, studies, orders)
        )
        shown = (self.image.c.id, self.image.c.study_id, self.order.c.accession, self.order.c.patient_id)
        self.columns = [column.label(f"{name}_{column.name}") for column in shown]

    def joined_to(self, tables: sa.FromClause, image_id: sa.ColumnElement[int]) -> sa.FromClause:
        tables = tables.outerjoin(self.image, self.image.c.id == image_id)
        tables = tables.outerjoin(self.study, self.study.c.id == self.image.c.study_id)
        return tables.outerjoin(self.order, self.order.c.id == self.study.c.order_id)


_later, _earlier = _Side("later"), _Side("earlier")
_BOTH_STAND = sa.and_(
    _later.image.c.withdrawal.is_(None),
    _earlier.image.c.withdrawal.is_(None),
    _later.order.c.patient != _earlier.order.c.patient,
)
_OPEN = (
    sa.select(conflicts, *_later.columns, *_earlier.columns)
    .select_from(_earlier.joined_to(_later.joined_to(conflicts, conflicts.c.image_id), conflicts.c.other_id))
    .where(
        ((conflicts.c.kind == ConflictKind.SAME_PICTURE) & _BOTH_STAND)
        | ((conflicts.c.kind == ConflictKind.IDENTITY_RETURNED) & (_later.image.c.withdrawal == Withdrawal.DISPUTED))
    )
)
_TWIN = (
    sa.select(images.c.id)
    .select_from(images.join(studies, studies.c.id == images.c.study_id).join(orders))
    .where(
        images.c.digest == sa.bindparam("digest"),
        orders.c.patient != sa.bindparam("patient"),
        STANDING,
    )
    .limit(1)
)
_ADD = conflicts.insert().values(found_at=NOW)


def add(transaction: Transaction, kind: ConflictKind, image_id: int, other_id: int | None) -> None:
    transaction.execute(_ADD, {"kind": kind, "image_id": image_id, "other_id": other_id})


def look_for_twin(transaction: Transaction, image: Image, patient: int) -> bool:
    """Record a conflict if another patient has this image's picture."""
    lock(transaction, f"picture {image.digest}")
    twin = transaction.scalar(_TWIN, {"digest": image.digest, "patient": patient})
    if twin is None:
        return False
    pair = [image.id, twin]
    known = sa.exists().where(
        conflicts.c.image_id.in_(pair), conflicts.c.other_id.in_(pair), conflicts.c.kind == ConflictKind.SAME_PICTURE
    )
    if not transaction.scalar(sa.select(known)):
        add(transaction, ConflictKind.SAME_PICTURE, image.id, twin)
    return True


def disputing(transaction: Transaction, image_id: int) -> list[int]:
    """Return the images that wait for a person to choose between them and this one, newest first."""
    query = _OPEN.where(conflicts.c.other_id == image_id, conflicts.c.kind == ConflictKind.IDENTITY_RETURNED)
    return [row.image_id for row in transaction.execute(query.order_by(conflicts.c.id.desc()))]


def count_open(database: Database) -> int:
    return database.value(sa.select(sa.func.count()).select_from(_OPEN.subquery()))


def newest_open(database: Database, limit: int) -> list[Conflict]:
    return [_to_conflict(row) for row in database.rows(_OPEN.order_by(conflicts.c.id.desc()).limit(limit))]


def of_study(database: Database, study_id: int) -> list[Conflict]:
    """Return the newest open conflicts in which a study has a part."""
    own = sa.select(images.c.id).where(images.c.study_id == study_id)
    query = _OPEN.where(conflicts.c.image_id.in_(own) | conflicts.c.other_id.in_(own))
    return [_to_conflict(row) for row in database.rows(query.order_by(conflicts.c.id.desc()).limit(10))]


def _to_conflict(row: Any) -> Conflict:
    later = Party(row.later_id, row.later_study_id, row.later_accession, row.later_patient_id)
    earlier = None
    if row.earlier_id:
        earlier = Party(row.earlier_id, row.earlier_study_id, row.earlier_accession, row.earlier_patient_id)
    return Conflict(row.id, ConflictKind(row.kind), row.found_at, later, earlier)
