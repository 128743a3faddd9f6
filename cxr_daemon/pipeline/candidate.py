"""Letting a candidate bundle score the labelled images that are still stored, whenever no live image waits."""

import threading
from collections.abc import Callable

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.config.settings import Config
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.inference import Analyser
from cxr_daemon.pipeline.examination import examine
from cxr_daemon.pipeline.site_rules import SiteRules
from cxr_daemon.store import images, labels, results, statistics
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

log = structlog.get_logger()

LOOK_EVERY = 300
"""In seconds. A candidate that a reload brings is noticed at once."""
_AT_ONCE = 200


class CandidateScorer:
    """`config` and `candidate` return those of the present configuration, which a reload replaces."""

    def __init__(
        self,
        database: Database,
        spool: Spool,
        decoders: DecoderPool,
        config: Callable[[], Config],
        candidate: Callable[[], Analyser | None],
        stop: threading.Event,
    ) -> None:
        self._database = database
        self._spool = spool
        self._decoders = decoders
        self._config = config
        self._candidate = candidate
        self._stop = stop
        self._rules = SiteRules(database)

    def run(self) -> None:
        while not self._stop.is_set():
            candidate = self._candidate()
            try:
                if candidate and (count := self._score_stored(candidate)):
                    log.info("candidate_scored", model=candidate.bundle.id, images=count)
            except Exception as error:  # noqa: BLE001 - a candidate must never stop the daemon
                metrics.ERRORS.labels("job").inc()
                log.error("job_failed", job="candidate", **logs.describe(error))
            for _ in range(LOOK_EVERY):
                if self._stop.wait(1) or self._candidate() is not candidate:
                    break

    def _score_stored(self, candidate: Analyser) -> int:
        count, before = 0, None
        while waiting := labels.awaiting_candidate(self._database, candidate.bundle.id, before, _AT_ONCE):
            for before in waiting:
                while statistics.backlog(self._database)[0] and not self._stop.wait(1):
                    pass
                if self._stop.is_set() or self._candidate() is not candidate:
                    return count
                count += self._score(candidate, before)
        return count

    def _score(self, candidate: Analyser, image_id: int) -> bool:
        image = images.get(self._database, image_id)
        if image is None or image.file is None:
            return False
        rule = self._rules.rule_for(candidate.bundle.id, image)
        path, eligibility = self._spool.path(image.file), self._config().eligibility
        verdict = examine(path, image.header, eligibility, self._decoders, candidate, rule=rule).verdict
        if verdict.reason_code == "file_error":
            return False  # a shared folder may come back
        results.record_candidate(self._database, image_id, candidate.bundle.id, verdict)
        return True
