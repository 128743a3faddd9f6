"""Doing once, before the first image, what is slow only the first time."""

import numpy as np

from cxr_daemon import reporting
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.records import Header, Report
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.pipeline.models import Models


def warm_up(config: Config, models: Models) -> None:
    """Run each local model, and build each kind of message, which makes its template."""
    for analyser in filter(None, (None if config.model.ray else models.live, models.candidate)):
        analyser.warm_up()
    bundle, picture = models.live.bundle, np.zeros((8, 8), np.uint8)
    header = Header("2.25.1", "2.25.2", "2.25.3", "2.25.4")
    for label in {*bundle.classes, "other_abnormal"}:
        outcome, suspected = (Outcome.NOT_FLAGGED, None) if label == "normal" else (Outcome.FLAGGED, label)
        verdict = Verdict(outcome, model=bundle.id, score=0.5, threshold=0.5, label=suspected)
        for destination in config.destinations:
            reporting.messages(Report(header, verdict), destination, lambda: picture)
