"""Studies, with what the worklist needs of them: their state, their rank and their search terms."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.identity import OrderStatus, Priority
from cxr_daemon.domain.orders import Image, Order, Study, deciding, flagged_findings, flagged_sides
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import search, serialising
from cxr_daemon.store.database import Database, Transaction, insert
from cxr_daemon.store.schema import studies

SCORE_HEAD_START = 4 * 3600
"""On the worklist, a score of 1 counts as much as this many seconds of waiting."""
PRIORITY_HEAD_START = {Priority.ASAP: 4 * 3600, Priority.STAT: 24 * 3600}
"""The same for the priority with which a study was ordered."""
MAX_HEAD_START = SCORE_HEAD_START + max(PRIORITY_HEAD_START.values())

_ALL = sa.select(studies).order_by(studies.c.id)
_BY_ID = _ALL.where(studies.c.id == sa.bindparam("study"))
_BY_KEY = _ALL.where(studies.c.key == sa.bindparam("key"))
_OF_ORDER = _ALL.where(studies.c.order_id == sa.bindparam("order"))
_ADD = studies.insert()
_UPDATE = studies.update().where(studies.c.id == sa.bindparam("study"))


def get(database: Database, study_id: int) -> Study | None:
    with database.read() as connection:
        return current(connection, study_id)


def current(connection: sa.Connection, study_id: int) -> Study | None:
    return next(map(to_study, connection.execute(_BY_ID, {"study": study_id}).all()), None)


def with_key(connection: sa.Connection, key: str) -> Study | None:
    return next(map(to_study, connection.execute(_BY_KEY, {"key": key}).all()), None)


def of_order(connection: sa.Connection, order_id: int) -> list[Study]:
    return [to_study(row) for row in connection.execute(_OF_ORDER, {"order": order_id})]


def add(transaction: Transaction, order: Order, uid: str, key: str, received_at: float) -> Study:
    values = {"order_id": order.id, "uid": uid, "key": key, "received_at": received_at}
    study = Study(insert(transaction, _ADD, values), order.id, uid, key, received_at)
    search.add(transaction, study.id, order)
    return study


def index(transaction: Transaction, order: Order) -> None:
    """Make an order's studies findable by its present details, and by no earlier ones."""
    for study in of_order(transaction, order.id):
        search.replace(transaction, study.id, order)


def sum_up(transaction: Transaction, study: Study, order: Order, standing: Sequence[Image]) -> None:
    """Set a study's state from its standing images. News makes it unread again, unless its order is reported."""
    top, findings, sides = deciding(standing), flagged_findings(standing), flagged_sides(standing)
    values: dict[str, Any] = {"image_id": None, "state": None, "label": None, "rank_at": study.received_at}
    if top and top.verdict:
        values |= {"image_id": top.id, "state": top.outcome, "label": top.verdict.label}
        values["rank_at"] -= _head_start(top.verdict, order)
    is_worse_image = values["state"] == Outcome.FLAGGED and values["image_id"] != study.image_id
    if order.is_reported:
        values["is_read"] = True
    elif values["state"] != study.state or is_worse_image or study.lacks(findings, sides):
        values["is_read"] = False
    transaction.execute(_UPDATE, {"study": study.id, "findings": serialising.dump_stated(findings, sides), **values})


def to_study(row: Any) -> Study:
    return Study(
        id=row.id,
        order_id=row.order_id,
        uid=row.uid,
        key=row.key,
        received_at=row.received_at,
        is_read=row.is_read,
        state=row.state and Outcome(row.state),
        image_id=row.image_id,
        findings=serialising.load_names(row.findings),
        sides=serialising.load_stated_sides(row.findings),
    )


def _head_start(verdict: Verdict, order: Order) -> float:
    """Return the seconds of waiting that a study is credited with. Any at all put it among the urgent ones."""
    seconds = 0.0
    if verdict.outcome == Outcome.FLAGGED:
        seconds = max(SCORE_HEAD_START * (verdict.score or 0), 1)
    if order.context.priority and order.context.status == OrderStatus.OPEN:
        seconds += PRIORITY_HEAD_START.get(order.context.priority, 0)
    return seconds
