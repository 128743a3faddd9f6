"""The way from a file to its verdict, for the daemon and for `analyze` alike."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.domain.pictures import DecodedImage
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.thresholds import Rule
from cxr_daemon.domain.verdict import Outcome, Picture, Verdict
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.inference import Analyser, Context
from cxr_daemon.intake.eligibility import reconsider, screen

Timer = Callable[[str], contextlib.AbstractContextManager[object]]
"""Times the stage of a given name."""


@dataclass(frozen=True)
class Examination:
    verdict: Verdict
    decoded: DecodedImage | None = None
    """None if the file gave no picture, or its header made decoding needless."""


def refusal(error: UnusableImage) -> Verdict:
    return Verdict(Outcome.NOT_ANALYSED, error.reason, error.code)


def examine(
    path: Path,
    header: Header | None,
    rules: Eligibility,
    decoders: DecoderPool,
    analyser: Analyser,
    timer: Timer = contextlib.nullcontext,
    rule: Rule | None = None,
) -> Examination:
    """Screen a file's header, decode its picture and score it. A PNG or JPEG file has no header.

    `rule` gives the threshold, in place of the analyser's.
    """
    if header is None:
        return _examine_pixels(path, Header(), decoders, analyser, timer, rule)
    if ignored := screen(header, rules):
        return Examination(ignored)
    found = _examine_pixels(path, header, decoders, analyser, timer, rule)
    return Examination(reconsider(header, found.verdict, rules), found.decoded)


def context_of(path: Path, header: Header, decoders: DecoderPool) -> Context:
    """Gather what an analyser needs besides the picture: its orientation, and a way to get it larger."""
    return Context(patient_orientation=header.patient_orientation, decode=lambda side: decoders.load(path, side))


def score(analyser: Analyser, picture: Picture, context: Context, rule: Rule | None) -> Verdict:
    """Give a picture its verdict, which names the rule that set its threshold."""
    if rule is None:
        return analyser.analyse([picture], [context])[0]
    (verdict,) = analyser.analyse([picture], [replace(context, threshold=rule.threshold)])
    if verdict.score is None:
        return verdict
    return replace(verdict, threshold_rule=rule.name)


def _examine_pixels(
    path: Path, header: Header, decoders: DecoderPool, analyser: Analyser, timer: Timer, rule: Rule | None
) -> Examination:
    context = context_of(path, header, decoders)
    try:
        with timer("decode"):
            decoded = decoders.decode(path)
        with timer("inference"):
            return Examination(score(analyser, decoded.picture, context, rule), decoded)
    except UnusableImage as error:
        return Examination(refusal(error))
