"""Messages on their way. Each destination has its own queue, in which flags and withdrawals go first."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.identity import Priority
from cxr_daemon.domain.messaging import Heard, Statement, Told
from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.records import Message
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import serialising
from cxr_daemon.store.database import NOW, Database, Transaction, unindexed, wake
from cxr_daemon.store.leases import Claim, Leases, is_due, next_row, still_held
from cxr_daemon.store.schema import images, outbox, studies


class State(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    """It was refused for days, and waits for a person to retry it."""
    HELD = "held"
    """It comes from a backup, and waits for a person or for its image to confirm it."""
    SUPERSEDED = "superseded"
    """It was no longer true before it was delivered."""


UNSENT = (State.PENDING, State.FAILED, State.HELD)


class Rank(IntEnum):
    URGENT = 0
    """A flag or a withdrawal that has met no trouble of its own."""
    URGENT_AGAIN = 1
    """One that was refused or got no answer, or a flag from a catch-up."""
    ROUTINE = 2


@dataclass(frozen=True)
class Attempt:
    """A claimed message."""

    claim: Claim
    message: Message
    destination_id: int
    image_id: int | None
    line: str
    rank: Rank
    number: int
    """Counted from 1."""
    was_unanswered: bool
    """Whether an earlier attempt got no answer."""
    refused_for: float | None
    """The seconds since it was first refused, if it has been."""
    is_withdrawal: bool


_other = outbox.alias("other")
_SAME_LINE = (_other.c.line == outbox.c.line) & (_other.c.destination_id == outbox.c.destination_id)
_WAITING = (outbox.c.state == State.PENDING) & (outbox.c.destination_id == sa.bindparam("destination"))
# A message waits for an earlier one in its line that is being sent, and for an earlier withdrawal that is due. It does
# not wait for one that is being refused, since the RIS may never accept a message for a patient who was wrong.
_BLOCKED = sa.exists().where(
    _SAME_LINE,
    (_other.c.state == State.PENDING) | (_other.c.state == State.SUPERSEDED),
    _other.c.id < outbox.c.id,
    (_other.c.claim.is_not(None) & ~is_due(_other))
    | ((_other.c.state == State.PENDING) & _other.c.withdraws.is_not(None) & is_due(_other)),
)
_NEXT_DUE = sa.select(sa.func.min(outbox.c.available_at) - NOW).where(_WAITING, outbox.c.available_at > NOW)
_ADD = outbox.insert().values(created_at=NOW, changed_at=NOW, available_at=0)
_HISTORY = (
    sa.select(*(column for column in outbox.c if column.name != "payload"), images.c.header.label("image_header"))
    .select_from(outbox.join(studies).outerjoin(images, images.c.id == outbox.c.image_id))
    .where(studies.c.order_id == sa.bindparam("order"))
    .order_by(outbox.c.id)
    .with_for_update(of=outbox)
)
_END_ATTEMPT = outbox.update().where(still_held(outbox)).values(claim=None, node=None, changed_at=NOW)
_DELIVERED = _END_ATTEMPT.values(state=State.DELIVERED, last_error=None, refused_since=None, unanswered=0)


def topic(destination_id: int) -> str:
    return f"outbox:{destination_id}"


def history(transaction: Transaction, order_id: int) -> dict[int, list[Told]]:
    """Return what each destination has been told about an order, or is about to be, oldest first.

    No dispatcher can claim these messages until the transaction ends.
    """
    statements = defaultdict(list)
    for row in transaction.execute(_HISTORY, {"order": order_id}):
        if row.state != State.SUPERSEDED or row.unanswered:
            statements[row.destination_id, row.statement_id].append(row)
    told = defaultdict(list)
    for (destination_id, _), rows in statements.items():
        is_waiting = any(row.state in UNSENT for row in rows)
        if is_waiting:
            wake(transaction, topic(destination_id))
        told[destination_id].append(Told(_to_statement(rows[0]), _heard(rows), is_waiting))
    return told


def add(
    transaction: Transaction,
    destination_id: int,
    statement: Statement,
    messages: Iterable[Message],
    image: Image | None,
    rank: Rank,
    state: State = State.PENDING,
    may_be_repeat: bool = False,
) -> None:
    """Queue the messages of one statement. `image` is the statement's, if it is still in the order."""
    header = statement.header
    values = {
        "destination_id": destination_id,
        "line": (header.accession or header.study_uid)[: serialising.INDEXED_LENGTH],
        "state": state,
        "rank": rank,
        "unanswered": int(may_be_repeat),
        "statement_id": statement.id,
        "study_id": statement.study_id,
        "image_id": statement.image_id,
        "result_id": statement.result_id,
        "outcome": statement.outcome,
        "findings": serialising.dump_stated(statement.findings, statement.sides),
        "priority": statement.priority,
        "prior_date": statement.prior_date or None,
        "withdraws": statement.withdraws,
        "header": None,
    }
    if image is None or image.header != header:
        values["header"] = serialising.dump_header(header)
    for message in messages:
        transaction.execute(
            _ADD, values | {"format": message.format, "message_id": message.id, "payload": message.payload}
        )
    wake(transaction, topic(destination_id))


def cancel(
    transaction: Transaction, destination_id: int, study_ids: Sequence[int], statement_ids: Sequence[str]
) -> None:
    """Keep waiting statements from going out. An attempt that is under way runs to its end."""
    chosen = outbox.c.study_id.in_(study_ids) & outbox.c.statement_id.in_(statement_ids)
    ids = [
        row.id
        for row in transaction.execute(sa.select(outbox.c.id, outbox.c.destination_id, outbox.c.state).where(chosen))
        if row.destination_id == destination_id and row.state in UNSENT
    ]
    still_unsent = outbox.c.state != State.DELIVERED
    transaction.execute(outbox.update().where(outbox.c.id.in_(ids), still_unsent).values(state=State.SUPERSEDED))


def keep_header(transaction: Transaction, image: Image) -> None:
    """Give an image's messages their own copy of its header. Call this before the header changes."""
    update = outbox.update().where(outbox.c.image_id == image.id, outbox.c.header.is_(None))
    transaction.execute(update.values(header=serialising.dump_header(image.header)))


def was_announced(transaction: Transaction, image_id: int) -> bool:
    return bool(transaction.scalar(sa.select(sa.exists().where(outbox.c.image_id == image_id))))


def release_held(transaction: Transaction, image: Image) -> None:
    """Let go the held messages that a new arrival confirms: its own, and those that give its study its outcome."""
    same_word = sa.and_(
        outbox.c.study_id == image.study_id,
        outbox.c.format.in_(("oru", "fhir")),
        outbox.c.outcome == image.outcome,
        outbox.c.withdraws.is_(None),
    )
    is_held = unindexed(outbox.c.state) == State.HELD
    if held := transaction.scalars(
        sa.select(outbox.c.id).where((outbox.c.image_id == image.id) | same_word, is_held)
    ).all():
        requeue(transaction, outbox.c.id.in_(held))


def requeue(transaction: Transaction, chosen: sa.ColumnElement[bool]) -> int:
    """Make some messages due now, and return how many. One that was delivered counts as perhaps heard."""
    chosen &= outbox.c.claim.is_(None)
    for destination_id in transaction.scalars(sa.select(outbox.c.destination_id).where(chosen).distinct()).all():
        wake(transaction, topic(destination_id))
    unanswered = sa.case((outbox.c.state == State.DELIVERED, 1), else_=outbox.c.unanswered)
    refused_since = sa.case((outbox.c.state == State.PENDING, outbox.c.refused_since))
    values = {"state": State.PENDING, "available_at": 0, "unanswered": unanswered, "refused_since": refused_since}
    return transaction.execute(outbox.update().where(chosen).values(values)).rowcount


def claim(leases: Leases, destination_id: int, urgent_only: bool = False, unanswered: bool = True) -> Attempt | None:
    """Claim a destination's next message. With `unanswered` off, pass over those that once got no answer."""
    taken = leases.take(outbox, _next_message(urgent_only, unanswered), destination=destination_id)
    if taken is None:
        return None
    held, row = taken
    return Attempt(
        claim=held,
        message=Message(row.format, row.message_id, row.payload),
        destination_id=destination_id,
        image_id=row.image_id,
        line=row.line,
        rank=Rank(row.rank),
        number=row.attempts + 1,
        was_unanswered=bool(row.unanswered and row.last_error),
        refused_for=row.refused_for,
        is_withdrawal=row.withdraws is not None,
    )


def next_due(database: Database, destination_id: int) -> float | None:
    """Return the seconds until a deferred message is due, or None if there is none."""
    with database.read() as connection:
        return connection.scalar(_NEXT_DUE, {"destination": destination_id})


def mark_delivered(database: Database, attempt: Attempt) -> None:
    def mark(transaction: Transaction) -> None:
        transaction.execute(_DELIVERED, attempt.claim.proof)
        if attempt.is_withdrawal and attempt.message.format == "oru":
            _repeat_overtakers(transaction, attempt)

    database.write_together(mark)


def defer(
    database: Database,
    attempt: Attempt,
    error: str,
    delay: float | None,
    may_have_arrived: bool = False,
    refused: bool = False,
) -> None:
    """End an attempt that failed. The message is due again after `delay`, or is given up if that is None."""
    values: dict[str, Any] = {"last_error": error, "available_at": NOW + (delay or 0)}
    if not may_have_arrived:
        values["unanswered"] = outbox.c.unanswered - 1
    if may_have_arrived or refused:
        values["rank"] = max(attempt.rank, Rank.URGENT_AGAIN)
    if refused:
        values["refused_since"] = sa.func.coalesce(outbox.c.refused_since, NOW)
    if delay is None:
        values["state"] = sa.case((outbox.c.state == State.PENDING, State.FAILED), else_=outbox.c.state)
    with database.write() as transaction:
        transaction.execute(_END_ATTEMPT.values(values), attempt.claim.proof)


def is_last_word() -> sa.ColumnElement[bool]:
    """Make the condition for a message that no later one about its order replaces or withdraws."""
    mine, theirs = studies.alias("mine"), studies.alias("theirs")
    replaces = sa.case(
        (outbox.c.format == "oru", mine.c.order_id == theirs.c.order_id),
        (outbox.c.format == "fhir", mine.c.id == theirs.c.id),
        else_=_other.c.withdraws == outbox.c.statement_id,
    )
    return ~sa.exists().where(
        _SAME_LINE,
        _other.c.id > outbox.c.id,
        _other.c.state != State.SUPERSEDED,
        mine.c.id == outbox.c.study_id,
        theirs.c.id == _other.c.study_id,
        replaces,
    )


def _repeat_overtakers(transaction: Transaction, withdrawal: Attempt) -> None:
    """Send again the results that went ahead of a withdrawal, since a RIS may file both under one accession number."""
    later = sa.and_(
        outbox.c.line == withdrawal.line,
        outbox.c.destination_id == withdrawal.destination_id,
        outbox.c.state == State.DELIVERED,
        outbox.c.id > withdrawal.claim.row_id,
        outbox.c.withdraws.is_(None),
        sa.func.length(outbox.c.payload) > 0,
    )
    requeue(transaction, later & is_last_word())


@functools.cache
def _next_message(urgent_only: bool, unanswered: bool) -> sa.Select[Any]:
    conditions = [_WAITING, ~_BLOCKED]
    if urgent_only:
        conditions.append(outbox.c.rank == Rank.URGENT)
    if not unanswered:
        conditions.append((outbox.c.unanswered == 0) | outbox.c.last_error.is_(None))
    return next_row(outbox, *conditions).add_columns((NOW - outbox.c.refused_since).label("refused_for"))


def _heard(rows: Sequence[Any]) -> Heard:
    if any(row.state == State.DELIVERED for row in rows):
        return Heard.YES
    if any(row.unanswered for row in rows):
        return Heard.MAYBE
    return Heard.NO


def _to_statement(row: Any) -> Statement:
    return Statement(
        id=row.statement_id,
        study_id=row.study_id,
        image_id=row.image_id,
        result_id=row.result_id,
        header=serialising.load_header(row.header or row.image_header or {}),
        outcome=Outcome(row.outcome),
        findings=serialising.load_names(row.findings),
        sides=serialising.load_stated_sides(row.findings),
        priority=row.priority and Priority(row.priority),
        prior_date=row.prior_date or "",
        withdraws=row.withdraws,
    )
