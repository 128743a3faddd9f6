"""Decides whether a header says that an object is not for us."""

import functools
import re
from collections.abc import Callable
from datetime import date, timedelta

from pydicom import uid

from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.domain.identity import words
from cxr_daemon.domain.pictures import MIN_SIDE
from cxr_daemon.domain.records import PRODUCT, Header
from cxr_daemon.domain.verdict import Outcome, Verdict

_CAPTURES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)
RADIOGRAPHS = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation, *_CAPTURES)


def screen(header: Header, rules: Eligibility) -> Verdict | None:
    """Return the verdict `ignored` with its reason, or None if the pixels must decide."""
    return _by_kind(header, rules) or _by_anatomy(header, rules) or _by_patient_age(header, rules)


def may_be_for_us(listed: Header, rules: Eligibility) -> bool:
    """Tell whether the few attributes that an archive lists of a study or a series leave room for a chest X-ray."""
    return listed.manufacturer != PRODUCT and not (_by_modality(listed, rules) or _by_anatomy(listed, rules))


def reconsider(header: Header, verdict: Verdict, rules: Eligibility) -> Verdict:
    """Return the verdict on the pixels, or `ignored` where they confirm what the header only hinted at."""
    if verdict.reason_code == "colour" and header.is_derived:
        return _ignored("derived", "it is a derived picture in colour, such as a heat map")
    view = _other_view(header.series_description, rules)
    if verdict.reason_code == "not_frontal_chest" and view and not header.view:
        return _ignored("view", f"the view is {view}")
    return verdict


def screen_date(
    header: Header, rules: Eligibility, latest_study_date: Callable[[], str] = lambda: ""
) -> Verdict | None:
    """The same for old studies. `latest_study_date` looks up the patient's newest study, and only if needed."""
    if _older(header.study_date, rules.max_study_age_days):
        return _ignored("old_study", f"the study is more than {rules.max_study_age_days} days old")
    days = rules.prior_after_days
    if _older(header.study_date, days) and (latest := latest_study_date()) and not _older(latest, days):
        return _ignored("prior", "the study is a prior of a patient who has a current one")
    return None


def beyond_limits(header: Header, rules: Eligibility) -> Verdict | None:
    """Return `not_analysed` for an image that only an age limit excludes, if the site wants the RIS told of those."""
    if not rules.report_as_not_analysed:
        return None
    verdict = screen(header, rules) or screen_date(header, rules)
    if verdict and verdict.reason_code in rules.report_as_not_analysed:
        return Verdict(Outcome.NOT_ANALYSED, verdict.reason, verdict.reason_code)
    return None


def _by_kind(header: Header, rules: Eligibility) -> Verdict | None:
    if header.manufacturer == PRODUCT:
        return _ignored("own_output", "it is our own output")
    if header.intent == "FOR PROCESSING" or header.sop_class_uid == uid.DigitalXRayImageStorageForProcessing:
        return _ignored("for_processing", "it is a For Processing image")
    if header.sop_class_uid and header.sop_class_uid not in RADIOGRAPHS:
        return _ignored("sop_class", f"it is not a radiograph ({_class_name(header.sop_class_uid)})")
    if not header.sop_class_uid and not header.short_side:
        return _ignored("sop_class", "it is not an image")
    if verdict := _by_modality(header, rules):
        return verdict
    vague = header.modality in ("", "OT", "SC") and not _matches(header.body_part, rules.body_parts)
    if vague and header.sop_class_uid in _CAPTURES and header.short_side < MIN_SIDE:
        return _ignored("sop_class", "it is a capture that is too small to be a radiograph")
    return None


def _by_modality(header: Header, rules: Eligibility) -> Verdict | None:
    if not header.modality or _matches(header.modality, rules.modalities):
        return None
    if re.fullmatch(r"[A-Z]{2,8}", header.modality):
        return _ignored("modality", f"its modality is {header.modality}")
    return _ignored("modality", "its modality is not among ours")


def _by_anatomy(header: Header, rules: Eligibility) -> Verdict | None:
    part = _matches(header.body_part, rules.other_body_parts)
    if part and not _matches(header.body_part, rules.body_parts):
        return _ignored("body_part", f"the body part is {part}")
    if view := _other_view(header.view, rules):
        return _ignored("view", f"the view is {view}")
    if header.is_derived and (phrase := _matches(header.series_description, rules.derived_descriptions)):
        return _ignored("derived", f"it is a derived picture, and the description says {phrase}")
    for description in (header.study_description, header.series_description):
        if phrase := _matches(description, rules.excluded_descriptions):
            return _ignored("description", f"the description says {phrase}")
    return None


def _by_patient_age(header: Header, rules: Eligibility) -> Verdict | None:
    if header.age is None or rules.min_age <= header.age < (rules.max_age or 999) + 1:
        return None
    return _ignored("age", "the patient's age is outside the configured range")


def _other_view(text: str, rules: Eligibility) -> str | None:
    if _matches(text, rules.views):
        return None
    return _matches(text, rules.other_views)


def _class_name(sop_class_uid: str) -> str:
    """Name a standard class. Any other value is not quoted, since in a damaged header it can run into other UIDs."""
    sop_class = uid.UID(sop_class_uid)
    if sop_class.keyword:
        return sop_class.name
    return "a private or unknown class"


def _matches(text: str, phrases: list[str]) -> str | None:
    """Return the first phrase that the text holds. Reasons quote the rule, never the header's free text."""
    if not text:
        return None
    padded = _padded(text.replace(".", "") + " " + text)  # "p.a." is "pa"
    return next((phrase for phrase in phrases if _padded_rule(phrase) in padded), None)


def _padded(text: str) -> str:
    return f" {' '.join(words(text))} "


_padded_rule = functools.cache(_padded)


def _older(study_date: str, days: int | None) -> bool:
    return bool(study_date and days and date.today() - date.fromisoformat(study_date) > timedelta(days))


def _ignored(code: str, reason: str) -> Verdict:
    return Verdict(Outcome.IGNORED, reason, code)
