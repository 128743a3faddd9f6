"""An analysis worker: claims one image at a time and takes it to its result."""

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.records import Image
from cxr_daemon.domain.verdict import Outcome, Picture, Verdict
from cxr_daemon.errors import EngineUnavailable, StoreError, UnusableImage
from cxr_daemon.imaging import SIDE
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.pipeline.models import Models
from cxr_daemon.pipeline.reporter import Reporter
from cxr_daemon.pipeline.thumbprint import thumbprint
from cxr_daemon.reporting import CAPTURE_SIDE
from cxr_daemon.store import images, jobs
from cxr_daemon.store.leases import SWEEP, Leases
from cxr_daemon.store.spool import Spool

log = structlog.get_logger()

MAX_ATTEMPTS = 5


class Worker:
    def __init__(
        self,
        leases: Leases,
        spool: Spool,
        decoders: DecoderPool,
        config: Callable[[], Config],
        models: Callable[[], Models],
        stop: threading.Event,
    ) -> None:
        self._leases, self._database, self._spool, self._decoders = leases, leases.database, spool, decoders
        self._config, self._models, self._stop = config, models, stop
        self._owed: Any = None
        self._quit = self.busy = False

    def quit(self) -> None:
        """Take no further image."""
        self._quit = True

    def run(self) -> None:
        """Until `stop` is set and the queue is empty, or `quit` is called."""
        bell = self._database.bells[jobs.TOPIC]
        while not self._quit:
            rings, stopping = bell.rings, self._stop.is_set()
            try:
                if self._work():
                    continue
                if stopping:
                    return
                bell.wait(rings, SWEEP)
            except (StoreError, EngineUnavailable) as error:
                part = "store" if isinstance(error, StoreError) else "engine"
                metrics.ERRORS.labels(part).inc()
                log.warning(f"{part}_unavailable", reason=str(error))
                if self._stop.wait(1):
                    return

    def _work(self) -> bool:
        self._repay()
        with jobs.claim(self._leases) as job:
            self.busy = job is not None
            try:
                if job:
                    self._process(job)
            except (StoreError, EngineUnavailable):
                self._owed = job
                self._repay()
                raise
            except Exception as error:  # noqa: BLE001 - it counts against the image, and ends as a visible failure
                metrics.ERRORS.labels("analysis").inc()
                log.error("analysis_failed", image=job.id, attempt=job.attempts, **logs.describe(error))
                jobs.release(self._database, job, delay=min(2**job.attempts / 4, 600), refund=False)
        return job is not None

    def _repay(self) -> None:
        """An outage is not the image's fault: give its attempt back, as soon as the database allows."""
        if self._owed:
            jobs.release(self._database, self._owed, delay=0, refund=True)
            self._owed = None

    def _process(self, job: Any) -> None:
        if (image := images.get(self._database, job.id)) is None:
            return  # erased meanwhile
        models = self._models()
        picture, verdict = self._judge(image, job.attempts, models)
        image = replace(image, verdict=verdict, thumbprint=None if picture is None else thumbprint(picture))
        with metrics.STAGE.labels("report").time():
            larger = functools.cache(lambda: self._for_capture(image))
            ending, withdrawn = Reporter(self._database, self._config()).settle(job, image, larger)
        self._spool.uncache(image.file)
        if ending == "resend":
            self._spool.remove(image.file)
            metrics.RESENDS.inc()
        if ending != "recorded":
            log.info("image_resent" if ending == "resend" else "claim_lapsed", image=image.id)
            return
        metrics.IMAGES.labels(verdict.outcome, verdict.reason_code or "").inc()
        metrics.STAGE.labels("total").observe(max(time.time() - image.received_at, 0))
        log.info("image_analysed", image=image.id, outcome=verdict.outcome, reason=verdict.reason, model=verdict.model)
        for other in withdrawn:
            log.warning("result_withdrawn", image=other.id, replaced_by=image.id)
        if models.candidate and picture is not None:
            with metrics.STAGE.labels("candidate").time():
                images.record_candidate(self._database, image.id, models.candidate.analyse([picture])[0])

    def _judge(self, image: Image, attempt: int, models: Models) -> tuple[Picture | None, Verdict]:
        if attempt > MAX_ATTEMPTS:
            return None, Verdict(Outcome.NOT_ANALYSED, f"analysis broke off {MAX_ATTEMPTS} times", "failed")
        try:
            with metrics.STAGE.labels("decode").time():
                picture = self._load(image)
        except UnusableImage as error:
            if error.code == "file_error" and attempt < MAX_ATTEMPTS:
                raise  # a shared folder may come back
            return None, Verdict(Outcome.NOT_ANALYSED, error.reason, error.code)
        with metrics.STAGE.labels("inference").time():
            return picture, models.live.analyse([picture])[0]

    def _for_capture(self, image: Image) -> Picture | None:
        """A flag must not fail for want of its illustration."""
        try:
            return self._load(image, CAPTURE_SIDE)
        except UnusableImage as error:
            log.warning("capture_without_picture", image=image.id, reason=error.reason)
            return None

    def _load(self, image: Image, side: int = SIDE) -> Picture:
        return self._decoders.load(self._spool.path(image.file or ""), side)
