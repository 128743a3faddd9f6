"""An analysis worker: claims one image at a time and takes it to its result."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.verdict import Outcome, Picture, Verdict
from cxr_daemon.errors import EngineFailed, EngineUnavailable, StoreError, UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.inference import Analyser
from cxr_daemon.intake.eligibility import beyond_limits
from cxr_daemon.pipeline.examination import Examination, context_of, examine, score
from cxr_daemon.pipeline.models import Models
from cxr_daemon.pipeline.originals import read_original
from cxr_daemon.pipeline.site_rules import SiteRules
from cxr_daemon.reporting import NO_ORIGINAL, Original
from cxr_daemon.store import images, jobs, results
from cxr_daemon.store.jobs import Job
from cxr_daemon.store.leases import SWEEP, Leases
from cxr_daemon.store.spool import Spool
from cxr_daemon.workflow.messenger import Messenger
from cxr_daemon.workflow.recorder import Ending, Recorded, record

log = structlog.get_logger()

MAX_ATTEMPTS = 5


class Worker:
    """`messenger` and `models` return those of the present configuration, which a reload replaces."""

    def __init__(
        self,
        leases: Leases,
        spool: Spool,
        decoders: DecoderPool,
        messenger: Callable[[], Messenger],
        models: Callable[[], Models],
        stop: threading.Event,
    ) -> None:
        self.busy = False
        self._leases = leases
        self._database = leases.database
        self._spool = spool
        self._decoders = decoders
        self._messenger = messenger
        self._models = models
        self._stop = stop
        self._rules = SiteRules(leases.database)
        self._interrupted_job: Job | None = None
        self._quit = False

    def quit(self) -> None:
        """Take no further image."""
        self._quit = True

    def run(self) -> None:
        """Work until `stop` is set and the queue is empty, or `quit` is called. It may raise EngineFailed."""
        wakeup = self._database.wakeups[jobs.TOPIC]
        while not self._quit:
            wakeups, stopping = wakeup.count, self._stop.is_set()
            try:
                if self._take_next_job():
                    continue
                if stopping:
                    return
                wakeup.wait(wakeups, SWEEP)
            except (StoreError, EngineUnavailable) as error:
                part = "store" if isinstance(error, StoreError) else "engine"
                metrics.ERRORS.labels(part).inc()
                log.warning(f"{part}_unavailable", reason=str(error))
                if self._stop.wait(1):
                    return

    def _take_next_job(self) -> bool:
        """Do one job. Returns False if none waits."""
        self._release_interrupted_job()
        with jobs.claim(self._leases) as job:
            self.busy = job is not None
            if job is None:
                return False
            try:
                self._process(job)
            except Exception as error:
                if self._is_outage(error):
                    self._interrupted_job = job
                    self._release_interrupted_job()
                    raise
                # It counts against the image, which ends as a visible failure if it goes on.
                metrics.ERRORS.labels("analysis").inc()
                log.error("analysis_failed", image=job.image_id, attempt=job.attempts, **logs.describe(error))
                jobs.release(self._database, job, delay=min(2**job.attempts / 4, 600), counts=True)
        return True

    def _is_outage(self, error: Exception) -> bool:
        """Tell whether an error would have met any image. An engine that has failed is tried on a made-up one."""
        if not isinstance(error, EngineFailed):
            return isinstance(error, StoreError | EngineUnavailable)
        try:
            self._models().live.warm_up()
        except EngineFailed:
            return True
        except EngineUnavailable:  # The live model is remote, so it was the candidate that failed.
            return False
        return False

    def _release_interrupted_job(self) -> None:
        """Put back a job that an outage interrupted, without counting the attempt, as soon as the database allows."""
        if self._interrupted_job:
            jobs.release(self._database, self._interrupted_job, delay=0, counts=False)
            self._interrupted_job = None

    def _process(self, job: Job) -> None:
        image = images.get(self._database, job.image_id)
        if image is None:
            return  # It has been erased meanwhile.
        messenger, models = self._messenger(), self._models()
        found = self._examine(image, job, messenger, models)
        image = replace(image, verdict=found.verdict, sketch=None, digest=None)
        if found.decoded:
            image = replace(image, sketch=found.decoded.fingerprint.sketch, digest=found.decoded.fingerprint.digest)
        with metrics.STAGE.labels("report").time():
            recorded = record(messenger, job, image, self._original(image, found, messenger))
        self._spool.uncache(image.file)
        for name in recorded.unused_files:
            self._spool.remove(name)
        _log_and_count(recorded, image, found.verdict)
        is_kept = recorded.ending == Ending.RECORDED and image.file not in recorded.unused_files
        if is_kept and models.candidate and found.decoded:
            self._try_candidate(models.candidate, image, found.decoded.picture, recorded.image_id)

    def _try_candidate(self, candidate: Analyser, image: Image, picture: Picture, stored_id: int) -> None:
        """Let the candidate score a picture on the same terms as the live model, which may read its file again."""
        with metrics.STAGE.labels("candidate").time():
            context = context_of(self._path(image), image.header, self._decoders)
            verdict = score(candidate, picture, context, self._rules.rule_for(candidate.bundle.id, image))
            results.record_candidate(self._database, stored_id, candidate.bundle.id, verdict)

    def _examine(self, image: Image, job: Job, messenger: Messenger, models: Models) -> Examination:
        if job.attempts > MAX_ATTEMPTS:
            return Examination(Verdict(Outcome.NOT_ANALYSED, f"analysis broke off {MAX_ATTEMPTS} times", "failed"))
        path, rules = self._path(image), messenger.config.eligibility
        if image.purpose.is_reported and (excluded := beyond_limits(image.header, rules)):
            return self._with_fingerprint(excluded, path)
        rule = self._rules.rule_for(models.live.bundle.id, image)
        found = examine(path, image.header, rules, self._decoders, models.live, _timer, rule)
        if found.verdict.reason_code == "file_error" and job.attempts < MAX_ATTEMPTS:
            raise UnusableImage("file_error", "the spooled file cannot be read")  # A shared folder may come back.
        if found.verdict.outcome == Outcome.IGNORED and found.decoded is None:
            return self._with_fingerprint(found.verdict, path)
        return found

    def _with_fingerprint(self, verdict: Verdict, path: Path) -> Examination:
        """Decode an image that its header has decided, since its picture tells whether it corrects a stored one."""
        try:
            return Examination(verdict, self._decoders.decode(path))
        except UnusableImage:
            return Examination(verdict)

    def _original(self, image: Image, found: Examination, messenger: Messenger) -> Original:
        config = messenger.config
        if config.shadow or not image.purpose.is_reported or found.decoded is None:
            return NO_ORIGINAL
        scored = found.decoded.picture
        return read_original(self._path(image), found.verdict, config.destinations, self._decoders, scored)

    def _path(self, image: Image) -> Path:
        return self._spool.path(image.file or "")


def _timer(stage: str) -> contextlib.AbstractContextManager[object]:
    return metrics.STAGE.labels(stage).time()


def _log_and_count(recorded: Recorded, image: Image, verdict: Verdict) -> None:
    if recorded.ending == Ending.LAPSED:
        log.info("claim_lapsed", image=image.id)
        return
    if recorded.ending == Ending.RESEND:
        metrics.RESENDS.inc()
        log.info("image_resent", image=image.id, copy_of=recorded.image_id)
        return
    if image.purpose.is_reported:
        metrics.IMAGES.labels(verdict.outcome, verdict.reason_code or "").inc()
        metrics.STAGE.labels("total").observe(max(time.time() - image.received_at, 0))
    facts = {"outcome": verdict.outcome, "reason": verdict.reason, "model": verdict.model, "purpose": image.purpose}
    log.info("image_analysed", image=recorded.image_id, **facts)
    for corrected in recorded.corrected:
        log.warning("result_withdrawn", image=corrected, replaced_by=image.id)
    if recorded.has_conflict:
        log.warning("identity_conflict", image=recorded.image_id)
