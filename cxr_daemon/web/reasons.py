"""Why an image has no score, in plain words, and what an administrator can do about it."""

import re

_VIEWS = {
    "ll": "left lateral (LL)",
    "rl": "right lateral (RL)",
    "lat": "lateral",
    "obl": "oblique",
    "lld": "left lateral decubitus (LLD)",
    "rld": "right lateral decubitus (RLD)",
    "llo": "left lateral oblique (LLO)",
    "rlo": "right lateral oblique (RLO)",
    "lao": "left anterior oblique (LAO)",
    "rao": "right anterior oblique (RAO)",
    "lpo": "left posterior oblique (LPO)",
    "rpo": "right posterior oblique (RPO)",
}
_ERROR_NAME = re.compile(r" \(\w*(Error|Exception|error)\)")

_RULE = "If this was a frontal chest, change {} under [eligibility] and send it again."
_DAMAGED = "Send it again from the device or the PACS."
_ADVICE = {
    "body_part": _RULE.format("body_parts or other_body_parts"),
    "modality": _RULE.format("modalities"),
    "description": _RULE.format("excluded_descriptions"),
    "age": "The range is min_age to max_age under [eligibility].",
    "old_study": "If it was taken just now, check the device's clock.",
    "for_processing": "Have the device send its For Presentation image.",
    "too_large": "The limits are under [limits].",
    "unsupported": "Have the sender use another transfer syntax.",
    "rotated": "Turn it upright at the device and send it again.",
    **dict.fromkeys(("undecodable", "truncated", "unreadable", "no_pixels", "decoder_crash"), _DAMAGED),
}


def plain(reason: str) -> str:
    """Make a sentence of a stored reason, without a view's bare code or the name of a library's error."""
    reason = _ERROR_NAME.sub("", reason)
    if view := _VIEWS.get(reason.removeprefix("the view is ")):
        reason = f"the view is {view}"
    return f"{reason[:1].upper()}{reason[1:]}."


def advice(reason_code: str | None) -> str:
    """Say what may mend an image that has this reason. It is empty where nothing is wrong, as with a lateral."""
    return _ADVICE.get(reason_code or "", "")
