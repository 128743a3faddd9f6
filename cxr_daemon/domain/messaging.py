"""Who is told what.

`plan` takes what one destination has been told about an order and what is true now, and returns the messages that close
the gap. Corrections, merges, rejection notes and restores are only changes in what is true.
"""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Protocol, TypeVar

from cxr_daemon.domain.findings import FindingName, Side
from cxr_daemon.domain.identity import OrderContext, Priority, highest
from cxr_daemon.domain.orders import Image, Order, deciding, flagged_findings, flagged_sides, severity, summed_up
from cxr_daemon.domain.records import Header, Prior, Withdrawal
from cxr_daemon.domain.verdict import Outcome, Verdict

T = TypeVar("T")


class Subject(Enum):
    """What one message to a destination speaks of."""

    IMAGE = auto()
    """DICOM documents. Each stays true until another withdraws it."""
    STUDY = auto()
    """FHIR resources. Each message replaces the one before it for its study."""
    ORDER = auto()
    """HL7 results. Each message replaces the one before it for its order."""


class Receiver(Protocol):
    """What the rules need to know of a destination."""

    @property
    def subject(self) -> Subject: ...

    def wants(self, caller: str, outcome: str, context: OrderContext) -> bool: ...

    def priority_for(self, verdict: Verdict, context: OrderContext) -> Priority | None: ...


class Scope(Enum):
    """How much an occasion justifies sending. What has become false is always taken back."""

    NEWS = auto()
    """Everything that the destination does not know yet."""
    UPDATES = auto()
    """Only changes to what the destination has been told."""
    RETRACTIONS = auto()
    """Nothing more."""


@dataclass(frozen=True)
class Occasion:
    """The event after which an order is looked at."""

    scope: Scope
    token: str
    """Tells this event from every other, and is the same when a restored site repeats it."""
    image_id: int | None = None
    """The image that arrived, or whose result changed. Only it can get new documents."""
    withdrawal: Withdrawal = Withdrawal.CORRECTED
    """The reason to give for anything that is taken back."""
    is_late: bool = False
    """Whether the order's images came days ago. What is left of a flag then does not raise the priority again."""


@dataclass(frozen=True)
class Statement:
    """What one message, or one set of documents, says."""

    id: str
    """Every identifier in the message follows from it."""
    study_id: int
    image_id: int | None
    result_id: int | None
    header: Header
    outcome: Outcome
    findings: frozenset[FindingName] = frozenset()
    sides: frozenset[tuple[FindingName, Side]] = frozenset()
    priority: Priority | None = None
    prior_date: str = ""
    withdraws: str | None = None
    """The id of the statement that this one takes back. The other fields then repeat that statement's."""
    verdict: Verdict | None = field(default=None, compare=False)
    """The result in full, for a statement that is about to be sent. The same goes for the next two fields."""
    prior: Prior | None = field(default=None, compare=False)
    withdrawal: Withdrawal | None = field(default=None, compare=False)
    """Why it takes a statement back, if that is not the occasion's reason."""

    @property
    def is_urgent(self) -> bool:
        return self.outcome == Outcome.FLAGGED or self.withdraws is not None

    @property
    def severity(self) -> int:
        if self.withdraws:
            return 0
        return severity(self.outcome)


class Heard(Enum):
    NO = auto()
    MAYBE = auto()
    """It is on its way now, it got no answer, or the store has been restored since."""
    YES = auto()


@dataclass(frozen=True)
class Told:
    """A statement that was queued for a destination, and how far it got."""

    statement: Statement
    heard: Heard
    is_waiting: bool


@dataclass
class Plan:
    cancel: list[str] = field(default_factory=list)
    """The ids of waiting statements that must not go out."""
    send: list[Statement] = field(default_factory=list)
    """New statements, in order."""


def plan(
    order: Order, images: Sequence[Image], history: Sequence[Told], receiver: Receiver, occasion: Occasion
) -> Plan:
    """Decide what to cancel and what to send, so that the receiver's last word on the order is true.

    `images` are the order's standing images, and `history` is what was queued for this receiver, oldest first,
    without what was cancelled before the receiver could hear it.
    """
    planner = _Planner(order, receiver, occasion, Plan())
    if receiver.subject == Subject.IMAGE:
        planner.documents(images, history)
    elif receiver.subject == Subject.ORDER and order.is_reported:
        planner.summary_after_report(images, history)
    elif receiver.subject == Subject.ORDER:
        planner.summary(images, history)
    else:
        study_ids = [told.statement.study_id for told in history] + [image.study_id for image in images]
        for study_id in dict.fromkeys(study_ids):
            planner.summary(
                [image for image in images if image.study_id == study_id],
                [told for told in history if told.statement.study_id == study_id],
            )
    return planner.plan


@dataclass(frozen=True)
class _Planner:
    order: Order
    receiver: Receiver
    occasion: Occasion
    plan: Plan

    def documents(self, images: Sequence[Image], history: Sequence[Told]) -> None:
        """Withdraw the documents of each image that has left, or has a new identity or result, and add new ones."""
        standing = {image.id: image for image in images}
        announced_id = None
        if self.occasion.scope == Scope.NEWS:
            announced_id = self.occasion.image_id
        withdrawn = {told.statement.withdraws for told in history}
        documented = set()
        for told in history:
            said = told.statement
            if said.withdraws or said.id in withdrawn:
                continue
            image = standing.get(said.image_id or 0)
            if image is None or image.study_id != said.study_id:
                self._withdraw_documents(told, said.header)
            elif image.header.patient.contradicts(said.header.patient):
                # The study is the same, and the PACS now files it under the corrected details.
                self._withdraw_documents(told, image.header)
            elif image.id == announced_id and image.result_id != said.result_id:
                self._withdraw_documents(told, image.header, Withdrawal.REPLACED)
            else:
                documented.add(said.result_id)

        image = standing.get(announced_id or 0)
        if image and image.result_id not in documented and self._is_wanted(image):
            statement = self._statement([image], replace(image.header, context=self.order.context))
            # The same documents can be due again, after their withdrawal or for a reanalysis, and need a new id then.
            used = withdrawn | {told.statement.id for told in history}
            ids = (self._id_of(statement, [image.digest, number]) for number in itertools.count())
            self.plan.send.append(replace(statement, id=next(each for each in ids if each not in used)))

    def summary(self, images: Sequence[Image], history: Sequence[Told]) -> None:
        """Bring the one word that a receiver holds on an order, or on a study, up to date."""
        last = _last(history)
        wanted = self._wanted_summary(images, last)
        if not self._needs_change(last, wanted, images):
            return
        self.plan.cancel.extend(told.statement.id for told in history if told.is_waiting)

        possible = _possible_last_words(history)
        previous = _last([told.statement for told in possible])
        if [told.heard for told in possible] == [Heard.YES] and _agrees(possible[0].statement, wanted, images):
            return
        # A lower result does not undo a higher one at a RIS, so the higher one is withdrawn first.
        floor = 0
        if wanted:
            floor = wanted.severity
        overstated = _last([told.statement for told in possible if told.statement.severity > floor])
        if overstated:
            header = self.order.applied_to(overstated.header)
            previous = self._send(replace(overstated, header=header, withdraws=overstated.id), after=previous)
        if wanted:
            self._send(wanted, after=previous)

    def summary_after_report(self, images: Sequence[Image], history: Sequence[Told]) -> None:
        """Only take back what has become false, since a RIS may file a later result over the radiologist's report."""
        kept = []
        for told in history:
            if told.heard == Heard.NO and not told.statement.withdraws:
                self.plan.cancel.append(told.statement.id)
            else:
                kept.append(told)
        replace(self, occasion=replace(self.occasion, scope=Scope.RETRACTIONS)).summary(images, kept)

    def _withdraw_documents(self, told: Told, header: Header, reason: Withdrawal | None = None) -> None:
        """Cancel an image's documents if they wait, and take them back if they may have arrived."""
        said = told.statement
        if told.is_waiting:
            self.plan.cancel.append(said.id)
        if told.heard != Heard.NO:
            own_id = _digest(["withdrawal", said.id])
            self.plan.send.append(replace(said, id=own_id, header=header, withdraws=said.id, withdrawal=reason))

    def _wanted_summary(self, images: Sequence[Image], last: Told | None) -> Statement | None:
        """Sum up the images that the receiver takes. A result that it has stays true if its filters change."""
        kept = None
        if last and not last.statement.withdraws:
            kept = last.statement.outcome
        chosen = [image for image in images if self._is_wanted(image) or image.outcome == kept]
        top = deciding(chosen)
        if top is None:
            return None
        wanted = self._statement(chosen, self.order.applied_to(top.header))
        is_priority_unsent = last and last.is_waiting and last.statement.priority
        if self.occasion.is_late and not is_priority_unsent:
            return replace(wanted, priority=None)
        return wanted

    def _needs_change(self, last: Told | None, wanted: Statement | None, images: Sequence[Image]) -> bool:
        scope = self.occasion.scope
        if last is None or last.statement.withdraws:
            return wanted is not None and scope == Scope.NEWS
        said = last.statement
        if wanted is None or wanted.severity < said.severity or not said.findings <= wanted.findings:
            return True
        if not said.sides <= flagged_sides(images):
            return True
        # A waiting message that nobody has seen is made anew for the smallest difference in its patient or order.
        is_unseen = last.heard == Heard.NO and said.outcome == wanted.outcome
        if is_unseen and self.order.applied_to(said.header) != said.header:
            return True
        return scope != Scope.RETRACTIONS and not _agrees(said, wanted, images)

    def _is_wanted(self, image: Image) -> bool:
        assert image.outcome
        return self.receiver.wants(image.caller, image.outcome, self.order.context)

    def _statement(self, images: Sequence[Image], header: Header) -> Statement:
        top, verdict = deciding(images), summed_up(images)
        assert top and top.study_id
        return Statement(
            id="",
            study_id=top.study_id,
            image_id=top.id,
            result_id=top.result_id,
            header=header,
            outcome=verdict.outcome,
            findings=flagged_findings(images),
            sides=verdict.flagged_sides,
            priority=self.receiver.priority_for(verdict, self.order.context),
            prior_date=top.prior.study_date if top.prior else "",
            verdict=verdict,
            prior=top.prior,
        )

    def _send(self, statement: Statement, after: Statement | None) -> Statement:
        """Add a summary to the plan.

        The same words can be due twice, as when a flag returns after its withdrawal, and a receiver may drop a message
        whose id it knows. So the id of a summary that follows another also depends on that one and on the occasion.
        """
        statement = replace(statement, id=self._id_of(statement, after and [after.id, self.occasion.token]))
        self.plan.send.append(statement)
        return statement

    def _id_of(self, statement: Statement, distinction: object) -> str:
        """Derive an id from what a statement says, so that a restored site gives it the id that it had."""
        header = statement.header
        return _digest(
            [
                self.receiver.subject.name,
                list(vars(header.patient).values()),
                [header.accession, header.study_uid, header.sop_instance_uid, *header.order_numbers],
                [statement.outcome, sorted(statement.findings), statement.priority, statement.prior_date],
                sorted(statement.sides),
                statement.verdict and statement.verdict.model,
                statement.withdraws,
                distinction,
            ]
        )


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _possible_last_words(history: Sequence[Told]) -> list[Told]:
    """Return the last statement that surely arrived, and those after it that may have."""
    possible: list[Told] = []
    for told in history:
        if told.heard == Heard.YES:
            possible.clear()
        if told.heard != Heard.NO:
            possible.append(told)
    return possible


def _agrees(said: Statement, wanted: Statement | None, images: Sequence[Image]) -> bool:
    """Tell whether a receiver that holds `said` would learn nothing that matters from `wanted`."""
    if wanted is None or said.withdraws:
        return wanted is None and said.withdraws is not None
    old, new = said.header, wanted.header
    return (
        (said.outcome, said.findings) == (wanted.outcome, wanted.findings)
        and wanted.sides <= said.sides <= flagged_sides(images)
        and any(image.study_id == said.study_id for image in images)
        and old.patient_id == new.patient_id
        and not old.patient.contradicts(new.patient)
        and old.order_numbers == new.order_numbers
        and highest(said.priority, wanted.priority) == said.priority
        and wanted.prior_date in ("", said.prior_date)
        and said.prior_date in ("", *(image.prior.study_date for image in images if image.prior))
    )


def _last(items: Sequence[T]) -> T | None:
    if not items:
        return None
    return items[-1]
