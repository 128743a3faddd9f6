"""What reports say, in words and in codes. They never call a chest normal."""

from typing import NamedTuple

from cxr_daemon.domain.records import Report
from cxr_daemon.domain.verdict import Outcome, Verdict


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


LOCAL = "99CXRD"
CHEST_XRAY = Code("30745-4", "LN", "Chest X-ray")
IMAGING_REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")
TRIAGE = Code("triage", LOCAL, "Triage outcome")
SUSPECTED = Code("suspected", LOCAL, "Suspected finding")
SCORE = Code("score", LOCAL, "Abnormality score")
THRESHOLD = Code("threshold", LOCAL, "Flag threshold")

FINDINGS = {
    "covid19": Code("882784691000119100", "SCT", "COVID-19 pneumonia"),
    "viral_pneumonia": Code("75570004", "SCT", "Viral pneumonia"),
    "other_abnormal": Code("408574004", "SCT", "Imaging result abnormal"),
}
CLASS_NAMES = {
    "covid19": "COVID-19 pneumonia",
    "viral_pneumonia": "viral pneumonia",
    "other_abnormal": "unspecified abnormality",
    "normal": "no abnormality",
}
STATES = {
    "flagged": "Flagged",
    "not_flagged": "Not flagged",
    "not_analysed": "Not analysed",
    "ignored": "Ignored",
    "withdrawn": "Withdrawn",
}

NOTICE = "Machine-made and unverified; not a diagnosis. For research and evaluation; not a cleared medical device."


def state(report: Report) -> Code:
    name = "withdrawn" if report.withdraws else str(report.verdict.outcome)
    return Code(name, LOCAL, STATES[name])


def finding(report: Report) -> Code | None:
    label = None if report.withdraws else report.verdict.label
    return FINDINGS.get(label, FINDINGS["other_abnormal"]) if label else None


def has_score(report: Report) -> bool:
    return report.verdict.score is not None and not report.withdraws


def certainty(verdict: Verdict) -> float:
    """The probability of the suspected finding; that of an unspecified abnormality is the score."""
    named = verdict.label != "other_abnormal" and (verdict.probabilities or {}).get(verdict.label or "")
    return named or verdict.score or 0.0


def summary(verdict: Verdict) -> tuple[str, str, str]:
    """The outcome, the score and the detail, for a table."""
    detail = f"suspected {CLASS_NAMES[verdict.label]}" if verdict.label else verdict.reason or ""
    return STATES[verdict.outcome], "" if verdict.score is None else f"{verdict.score:.3f}", detail


def headline(report: Report) -> str:
    verdict = report.verdict
    if report.withdraws:
        return "WITHDRAWN: disregard the earlier automatic result."
    if verdict.outcome == Outcome.FLAGGED:
        return f"FLAGGED: suspected {CLASS_NAMES.get(verdict.label or '', CLASS_NAMES['other_abnormal'])}."
    return "NOT FLAGGED." if verdict.outcome == Outcome.NOT_FLAGGED else f"NOT ANALYSED: {verdict.reason}."


def sentences(report: Report) -> list[str]:
    verdict = report.verdict
    if report.withdraws:
        detail = ["Its image was sent again with corrected patient or order details."]
    elif verdict.score is None:
        detail = ["The image has no automatic result."]
    else:
        flagged = verdict.outcome == Outcome.FLAGGED
        detail = [
            f"Abnormality score {verdict.score:.3f}, threshold {verdict.threshold:.3f}, model {verdict.model}.",
            "Chest X-ray findings are not specific to a cause."
            if flagged
            else "This rules out no disease, COVID-19 included.",
        ]
    return [headline(report), *detail, NOTICE]


def text(report: Report) -> str:
    return " ".join(sentences(report))
