from dataclasses import replace

from cxr_daemon.domain.findings import Finding, FindingName
from cxr_daemon.domain.records import Prior, Report
from cxr_daemon.reporting import wording
from tests.support.bench import FLAGGED, NOT_FLAGGED, header

PRIOR = Prior(1, "20260301", {FindingName.OPACITY: False, FindingName.EFFUSION: True, FindingName.CARDIOMEGALY: True})


def test_each_flagged_finding_is_new_or_was_there_before():
    scores = {"opacity": 0.9, "effusion": 0.9, "cardiomegaly": 0.1, "pneumothorax": 0.9}
    findings = tuple(Finding(FindingName(name), score, 0.5, score > 0.5) for name, score in scores.items())
    assert (
        "with the frontal of 2026-03-01: lung opacity is new; pleural effusion was there before; "
        "pneumothorax was not looked for then."
    ) in wording.text(Report(header(), replace(FLAGGED, findings=findings), prior=PRIOR))


def test_only_a_flag_is_compared():
    assert "2026" not in wording.text(Report(header(), NOT_FLAGGED, prior=PRIOR))
    assert "2026" not in wording.text(Report(header(), FLAGGED, "earlier", prior=PRIOR))
