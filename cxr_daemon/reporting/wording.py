"""What reports say, in words and in codes. They never call a chest normal."""

from collections.abc import Iterable

from cxr_daemon.domain.findings import CATALOGUE, Code, Finding, FindingName, Region, Side, Zone
from cxr_daemon.domain.records import Prior, Report, Withdrawal
from cxr_daemon.domain.verdict import UNSPECIFIED, Outcome, Verdict

LOCAL = "99CXRD"
CHEST_XRAY = Code("30745-4", "LN", "Chest X-ray")
IMAGING_REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")
TRIAGE = Code("triage", LOCAL, "Triage outcome")
SUSPECTED = Code("suspected", LOCAL, "Suspected finding")
SCORE = Code("score", LOCAL, "Abnormality score")
THRESHOLD = Code("threshold", LOCAL, "Flag threshold")

FINDING = Code("121071", "DCM", "Finding")
FINDING_SCORE = Code("finding_score", LOCAL, "Finding score")
LATERALITY = Code("272741003", "SCT", "Laterality")

SIDES = {Side.RIGHT: Code("24028007", "SCT", "Right"), Side.LEFT: Code("7771000", "SCT", "Left")}
BILATERAL = Code("51440002", "SCT", "Bilateral")
ZONES = {
    Zone.UPPER: Code("281392002", "SCT", "Upper zone of lung"),
    Zone.MIDDLE: Code("281393007", "SCT", "Middle zone of lung"),
    Zone.LOWER: Code("281394001", "SCT", "Lower zone of lung"),
}
CLASS_CODES = {
    "covid19": Code("882784691000119100", "SCT", "COVID-19 pneumonia"),
    "viral_pneumonia": Code("75570004", "SCT", "Viral pneumonia"),
    UNSPECIFIED: Code("408574004", "SCT", "Imaging result abnormal"),
}
CLASS_NAMES = {
    "covid19": "COVID-19 pneumonia",
    "viral_pneumonia": "viral pneumonia",
    UNSPECIFIED: "unspecified abnormality",
    "normal": "no abnormality",
}
STATES = {
    "flagged": "Flagged",
    "not_flagged": "Not flagged",
    "not_analysed": "Not analysed",
    "ignored": "Ignored",
    "withdrawn": "Withdrawn",
}

WITHDRAWALS = {
    Withdrawal.CORRECTED: "Its image was sent again with corrected patient or order details.",
    Withdrawal.REJECTED: "Its image was rejected at the device or in the archive.",
    Withdrawal.BY_OPERATOR: "An administrator has withdrawn it.",
    Withdrawal.DISPUTED: "Its image came back under an identity that had been corrected.",
    Withdrawal.REPLACED: "Its image was analysed again, and has a newer result.",
}

_CHANGES = {False: "is new", True: "was there before", None: "was not looked for then"}

NOTICE = "Machine-made and unverified; not a diagnosis. For research and evaluation; not a cleared medical device."


def state(report: Report) -> Code:
    return state_code("withdrawn" if report.withdraws else report.verdict.outcome.value)


def state_code(name: str) -> Code:
    return Code(name, LOCAL, STATES[name])


def is_flag(report: Report) -> bool:
    return report.verdict.outcome == Outcome.FLAGGED and not report.withdraws


def suspected_class(report: Report) -> Code | None:
    if not is_flag(report):
        return None
    return CLASS_CODES[report.verdict.label or UNSPECIFIED]


def flagged_findings(report: Report) -> tuple[Finding, ...]:
    if not is_flag(report):
        return ()
    return report.verdict.flagged_findings


def has_score(report: Report) -> bool:
    return report.verdict.score is not None and not report.withdraws


def certainty(report: Report) -> float | None:
    """Give the probability of a named class. An unspecified abnormality has none, as it would only repeat the score."""
    verdict = report.verdict
    if not is_flag(report) or verdict.label == UNSPECIFIED:
        return None
    return (verdict.probabilities or {}).get(verdict.label or "")


def laterality(finding: Finding) -> Code | None:
    sides = set(finding.sides)
    if len(sides) == 1:
        return SIDES[sides.pop()]
    return BILATERAL if sides else None


def place(region: Region) -> str:
    """Say where a region is, as in "right upper zone". It is empty for the heart."""
    if region.zone is None:
        return ""
    return f"{region.side or ''} {region.zone} zone".strip()


def located(finding: Finding) -> str:
    """Name a finding with its places, as in "lung opacity (right upper zone, left lower zone)"."""
    words = CATALOGUE[finding.name].words
    if places := ", ".join(dict.fromkeys(filter(None, map(place, finding.regions)))):
        return f"{words} ({places})"
    return words


def suspicion(verdict: Verdict) -> str:
    """Say what a flag suspects: its class if that is named, and its findings."""
    names = [located(finding) for finding in verdict.flagged_findings]
    label = verdict.label or UNSPECIFIED
    if not names:
        return CLASS_NAMES[label]
    if label == UNSPECIFIED:
        return _listed(names)
    return f"{CLASS_NAMES[label]}, with {_listed(names)}"


def not_looked_for(reported: Iterable[FindingName]) -> str:
    """Say in a sentence which findings a model does not report. It is empty if the model reports them all."""
    names = set(reported)
    if not names:
        return "This model names no findings."
    if missing := [entry.words for name, entry in CATALOGUE.items() if name not in names]:
        return f"Not looked for: {', '.join(missing)}."
    return ""


def comparison(verdict: Verdict, prior: Prior | None) -> str:
    """Say in a sentence which of a flag's findings are new since the previous frontal. It is empty without one."""
    if prior is None or verdict.outcome != Outcome.FLAGGED:
        return ""
    changes = [_change(finding, prior) for finding in verdict.flagged_findings]
    told = "; ".join(changes) or "the flag names no finding to compare"
    return f"Compared by machine with the frontal of {iso_date(prior.study_date)}: {told}."


def summary(verdict: Verdict) -> tuple[str, str, str]:
    """Give the outcome, the score and the detail, for a table."""
    if verdict.score is None:
        return STATES[verdict.outcome], "", verdict.reason or ""
    detail = f"suspected {suspicion(verdict)}" if verdict.outcome == Outcome.FLAGGED else ""
    return STATES[verdict.outcome], f"{verdict.score:.3f}", detail


def headline(report: Report) -> str:
    verdict = report.verdict
    if report.withdraws:
        return "WITHDRAWN: disregard the earlier automatic result."
    if verdict.outcome == Outcome.FLAGGED:
        return f"FLAGGED: suspected {suspicion(verdict)}."
    if verdict.outcome == Outcome.NOT_FLAGGED:
        return "NOT FLAGGED."
    return f"NOT ANALYSED: {verdict.reason}."


def sentences(report: Report) -> list[str]:
    return [headline(report), *filter(None, _details(report)), NOTICE]


def _details(report: Report) -> list[str]:
    verdict = report.verdict
    if report.withdraws:
        return [WITHDRAWALS[report.withdrawal]]
    if verdict.score is None:
        return ["The image has no automatic result."]
    caution = "This rules out no disease, COVID-19 included."
    if verdict.outcome == Outcome.FLAGGED:
        caution = "Chest X-ray findings are not specific to a cause."
    threshold = f"{verdict.threshold:.3f}"
    if verdict.threshold_rule:
        threshold += f" (the site's rule for {verdict.threshold_rule})"
    return [
        f"Abnormality score {verdict.score:.3f}, threshold {threshold}, model {verdict.model}.",
        comparison(verdict, report.prior),
        not_looked_for(finding.name for finding in verdict.findings),
        caution,
    ]


def _change(finding: Finding, prior: Prior) -> str:
    change = f"{CATALOGUE[finding.name].words} {_CHANGES[prior.had(finding)]}"
    if sides := prior.new_sides(finding):
        return f"{change} on the {' and '.join(sorted(sides))}"
    return change


def iso_date(digits: str) -> str:
    """Write a DICOM date with hyphens. An empty one stays empty."""
    if not digits:
        return ""
    return f"{digits[:4]}-{digits[4:6]}-{digits[6:]}"


def _listed(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def text(report: Report) -> str:
    return " ".join(sentences(report))
