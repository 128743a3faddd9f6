"""The one transaction that ends a job: the result, the state of its study and the outgoing messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from enum import Enum, auto

from cxr_daemon.domain.copies import Meaning, possible_copies, recognise
from cxr_daemon.domain.messaging import Occasion, Scope
from cxr_daemon.domain.orders import Image, Order, flagged_findings, flagged_sides, severity
from cxr_daemon.domain.records import Withdrawal
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.reporting import NO_ORIGINAL, Original
from cxr_daemon.store import conflicts, images, jobs, orders, outbox, patients, rejections, results
from cxr_daemon.store.conflicts import ConflictKind
from cxr_daemon.store.database import Transaction
from cxr_daemon.store.jobs import Job
from cxr_daemon.workflow.filing import Place, find_place, learn_from
from cxr_daemon.workflow.messenger import Messenger, OrderState
from cxr_daemon.workflow.priors import drop_comparisons


class Ending(Enum):
    RECORDED = auto()
    RESEND = auto()
    """The image was known, and brought no new result."""
    LAPSED = auto()
    """The job is no longer this worker's, and nothing was stored."""


@dataclass
class Recorded:
    """What became of a job."""

    ending: Ending
    image_id: int
    """The stored image, which for a copy is the one that it repeats or corrects."""
    corrected: list[int] = field(default_factory=list)
    """The images that lost an identity."""
    has_conflict: bool = False
    unused_files: list[str | None] = field(default_factory=list)
    """Spooled files that no image names any more."""


def record(messenger: Messenger, job: Job, image: Image, original: Original = NO_ORIGINAL) -> Recorded:
    """Store what a job found. `image` is the job's, with its new verdict and fingerprint."""
    with messenger.transaction() as transaction:
        if not jobs.finish(transaction, job):
            return Recorded(Ending.LAPSED, image.id)
        recording = _Recording(messenger, transaction, job, image, original, Recorded(Ending.RECORDED, image.id))
        if job.is_reanalysis:
            recording.reanalysis()
        else:
            recording.arrival()
    return recording.result


def _takes_back_findings(new: Image, old: Image) -> bool:
    """Tell whether a new result lacks a finding that the old one flags, or one of its sides."""
    return not (flagged_findings([old]) <= flagged_findings([new]) and flagged_sides([old]) <= flagged_sides([new]))


@dataclass(frozen=True)
class _Recording:
    messenger: Messenger
    transaction: Transaction
    job: Job
    image: Image
    original: Original
    result: Recorded

    def reanalysis(self) -> None:
        """Add a result to a stored image. It stands unless it is less severe, and is announced if it is current."""
        order = orders.locked_for(self.transaction, self.image)
        stored = images.current(self.transaction, self.image.id)
        assert stored and self.image.verdict
        is_current = stored.is_current(date.today())
        stands = severity(self.image.outcome) >= severity(stored.outcome)
        if stands and not is_current and _takes_back_findings(self.image, stored):
            # A receiver that has those findings would have to get the old flag again, with its priority.
            stands = not outbox.history(self.transaction, order.id)
        results.add(self.transaction, stored.id, self.image.verdict, stands)
        if not stands:
            return
        images.save(self.transaction, replace(stored, sketch=self.image.sketch, digest=self.image.digest))
        scope = Scope.RETRACTIONS
        if is_current:
            scope = Scope.NEWS
        self._tell(OrderState.load(self.transaction, order), scope, stored.id)

    def arrival(self) -> None:
        """File an image that has just arrived, as a new one or as a copy of a stored one."""
        same_uid = images.same_uid(self.transaction, self.image.header.sop_instance_uid, other_than=self.image.id)
        for listed in same_uid:
            if listed.outcome == Outcome.IGNORED:
                images.remove(self.transaction, listed.id)
        copies = possible_copies(self.image, [image for image in same_uid if image.study_id])
        reported = [image for image in copies if image.purpose.is_reported]
        if reported and not self.image.purpose.is_reported:
            self._discard_for(reported[-1])  # A prior changes nothing that has been reported.
        elif self.image.outcome == Outcome.IGNORED:
            self._ignored(copies)
        else:
            self._filed(find_place(self.transaction, self.image), copies)

    def _ignored(self, copies: list[Image]) -> None:
        """List an image that is not for us. If it corrects one that was, that one's result is withdrawn."""
        for copy in copies:
            if copy.header.study_key == self.image.header.study_key and not copy.withdrawn:
                self._discard_for(copy)
                return
        assert self.image.verdict
        self._withdraw(copy for copy in copies if not copy.withdrawn)
        images.save(self.transaction, replace(self.image, file=None, sketch=None, digest=None))
        results.add(self.transaction, self.image.id, self.image.verdict)
        self.result.unused_files.append(self.image.file)

    def _filed(self, place: Place, copies: list[Image]) -> None:
        arrival = replace(self.image, study_id=place.study.id)
        if not copies:
            if rejections.is_rejected(self.transaction, arrival.header.sop_instance_uid):
                arrival = replace(arrival, withdrawal=Withdrawal.REJECTED)
            self._add(place, arrival)
            return
        copies = self._locked(copies)
        left = patients.studies_left(self.transaction, [copy.id for copy in copies])
        found = recognise(arrival, copies, [study.id for study in place.studies], left)
        self._withdraw(found.outdated)
        if found.meaning == Meaning.NEW:
            self._add(place, arrival)
        elif found.meaning == Meaning.DISPUTE:
            self._add(place, replace(arrival, withdrawal=Withdrawal.DISPUTED))
            other_id = found.original.id if found.original else None
            conflicts.add(self.transaction, ConflictKind.IDENTITY_RETURNED, arrival.id, other_id)
            self.result.has_conflict = True
        else:
            assert found.original
            self._update(place, found.original, arrival, moves=found.meaning == Meaning.CORRECTION)

    def _add(self, place: Place, image: Image) -> None:
        """Store a new image with its result."""
        assert image.verdict
        images.save(self.transaction, image)
        image = replace(image, result_id=results.add(self.transaction, image.id, image.verdict))
        if image.withdrawn:
            return
        order = learn_from(self.transaction, place, image.header, is_correction=False)
        self._look_for_twin(image, order)
        if place.is_new:
            state = OrderState(order, place.studies, [image], {})
        else:
            state = OrderState.load(self.transaction, order)
        if image.stands:
            self._tell(state, Scope.NEWS, image.id)
        else:
            self._tell(state, state.scope_of_changes())
        if image.stands and not (place.is_new or self.job.is_restored):
            outbox.release_held(self.transaction, image)

    def _update(self, place: Place, original: Image, arrival: Image, moves: bool) -> None:
        """Apply a copy to the stored image: its identity if that has changed, and its result if that is more severe."""
        self._discard_for(original)
        if original.withdrawn and not moves:
            return
        is_correction = moves or arrival.header.patient.contradicts(original.header.patient)
        is_promoted = arrival.purpose.is_reported and not original.purpose.is_reported
        is_raised = severity(arrival.outcome) > severity(original.outcome)
        image = self._restated(original, arrival, is_correction, moves)
        if is_promoted:
            image = replace(image, purpose=arrival.purpose)
        images.save(self.transaction, image)
        if is_raised:
            assert arrival.verdict
            results.add(self.transaction, image.id, arrival.verdict)

        order = place.order
        if image.header != original.header:
            order = learn_from(self.transaction, place, arrival.header, is_correction)
        # A result that nobody was told of at the time, as in shadow mode, is not announced long afterwards.
        scope = Scope.RETRACTIONS
        if is_promoted or image.is_current(date.today()) or outbox.was_announced(self.transaction, image.id):
            scope = Scope.NEWS
        if moves:
            self._look_for_twin(image, order)
            self._tell_former_order(original, order)
        if is_correction or is_raised or is_promoted:
            self.result.ending = Ending.RECORDED
            self._tell(OrderState.load(self.transaction, order), scope, image.id)
        elif order != place.order:
            state = OrderState.load(self.transaction, order)
            self._tell(state, state.scope_of_changes())
        if not self.job.is_restored:
            outbox.release_held(self.transaction, image)

    def _restated(self, original: Image, arrival: Image, is_correction: bool, moves: bool) -> Image:
        """Return the stored image as its new copy states it, and record what it was before."""
        image = original
        if is_correction:
            former_order = orders.locked_for(self.transaction, original)
            patients.remember_image(self.transaction, former_order.patient, original)
            self.result.corrected.append(original.id)
            image = replace(image, header=arrival.header)
        else:
            details = original.header.patient.completed_by(arrival.header.patient)
            context = original.header.context.completed_by(arrival.header.context)
            image = replace(image, header=replace(original.header.with_patient(details), context=context))
        if image.header != original.header:
            outbox.keep_header(self.transaction, original)
        if moves:
            image = replace(image, study_id=arrival.study_id, withdrawal=None, prior=None)
        if is_correction or severity(arrival.outcome) > severity(original.outcome) or not original.file:
            image = replace(image, file=arrival.file, sketch=arrival.sketch, digest=arrival.digest)
            self.result.unused_files[:] = [original.file]
        return image

    def _discard_for(self, original: Image) -> None:
        """Drop the arrival's own row and file, because a stored image stands for it."""
        images.remove(self.transaction, self.image.id)
        self.result.ending, self.result.image_id = Ending.RESEND, original.id
        self.result.unused_files.append(self.image.file)

    def _withdraw(self, outdated: Iterable[Image]) -> None:
        """Withdraw copies whose identity has been corrected, and whose results cannot move with the picture."""
        for image in self._locked(list(outdated)):
            images.save(self.transaction, replace(image, withdrawal=Withdrawal.CORRECTED))
            self.result.corrected.append(image.id)
            order = orders.locked_for(self.transaction, image)
            self._tell(OrderState.load(self.transaction, order), Scope.RETRACTIONS)
            drop_comparisons(self.messenger, self.transaction, image)

    def _locked(self, copies: list[Image]) -> list[Image]:
        """Lock the copies' patients, and read the copies again, since another host may have changed them."""
        for copy in copies:
            orders.locked_for(self.transaction, copy)
        return [image for copy in copies if (image := images.current(self.transaction, copy.id))]

    def _tell_former_order(self, original: Image, order: Order) -> None:
        former = orders.locked_for(self.transaction, original)
        if former.id != order.id:
            self._tell(OrderState.load(self.transaction, former), Scope.RETRACTIONS)
        if former.patient != order.patient:
            drop_comparisons(self.messenger, self.transaction, original)

    def _look_for_twin(self, image: Image, order: Order) -> None:
        if image.stands and image.digest and image.verdict and image.verdict.score is not None:
            self.result.has_conflict = conflicts.look_for_twin(self.transaction, image, order.patient)

    def _tell(self, state: OrderState, scope: Scope, image_id: int | None = None) -> None:
        # The file's random name is the same in a backup, which the ids of rows and the present time are not.
        occasion = Occasion(scope, f"{self.image.file} {self.image.result_id}", image_id)
        restored_from = None
        if self.job.is_restored:
            restored_from = self.image.received_at
        self.messenger.bring_up_to_date(self.transaction, state, occasion, self.original, restored_from)
