"""Doing once, before the first image, what is slow only the first time."""

from dataclasses import replace

import numpy as np

from cxr_daemon import reporting
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.findings import Finding, Region, Side, Zone
from cxr_daemon.domain.records import Header, Report
from cxr_daemon.domain.verdict import UNSPECIFIED, Outcome, Verdict
from cxr_daemon.pipeline.models import Models


def warm_up(config: Config, models: Models) -> None:
    """Run each local model, and build the usual messages, which makes their templates."""
    if not config.model.ray:
        models.live.warm_up()
    if models.candidate:
        models.candidate.warm_up()
    bundle, original = models.live.bundle, reporting.Original(np.zeros((8, 8), np.uint8))
    header = Header("2.25.1", "2.25.2", "2.25.3", "2.25.4", rows=8, columns=8, photometric="MONOCHROME2")
    region = Region((0, 0, 1, 1), (0.5, 0.5), Side.RIGHT, Zone.LOWER)
    findings = tuple(Finding(name, 0.5, 0.5, True, (region,)) for name in bundle.manifest.findings)
    clear = Verdict(Outcome.NOT_FLAGGED, model=bundle.id, score=0.5, threshold=0.5)
    for verdict in (clear, replace(clear, outcome=Outcome.FLAGGED, label=UNSPECIFIED, findings=findings)):
        for destination in config.destinations:
            reporting.messages(Report(header, verdict), destination, original)
