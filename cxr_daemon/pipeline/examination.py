"""The way from a file to its verdict, for the daemon and for `analyze` alike."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cxr_daemon.config.eligibility import Eligibility
from cxr_daemon.domain.pictures import DecodedImage
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.verdict import Outcome, Verdict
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
) -> Examination:
    """Screen a file's header, decode its picture and score it. A PNG or JPEG file has no header."""
    if header is None:
        return _examine_pixels(path, Header(), decoders, analyser, timer)
    if ignored := screen(header, rules):
        return Examination(ignored)
    found = _examine_pixels(path, header, decoders, analyser, timer)
    return Examination(reconsider(header, found.verdict, rules), found.decoded)


def _examine_pixels(path: Path, header: Header, decoders: DecoderPool, analyser: Analyser, timer: Timer) -> Examination:
    context = Context(patient_orientation=header.patient_orientation, decode=lambda side: decoders.load(path, side))
    try:
        with timer("decode"):
            decoded = decoders.decode(path)
        with timer("inference"):
            return Examination(analyser.analyse([decoded.picture], [context])[0], decoded)
    except UnusableImage as error:
        return Examination(refusal(error))
