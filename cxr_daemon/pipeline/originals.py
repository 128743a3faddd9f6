"""Reading from an image's file what a Secondary Capture or a presentation state repeats of it."""

from collections.abc import Sequence
from pathlib import Path

import structlog

from cxr_daemon.config.destinations import Destination
from cxr_daemon.domain.verdict import Picture, Verdict
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.imaging.dicomfile import read_header
from cxr_daemon.reporting import Original, documents_for

log = structlog.get_logger()

CAPTURE_SIDE = 450
"""A picture whose shorter side is under this is decoded again for a capture, in case the file holds more."""


def read_original(
    path: Path,
    verdict: Verdict,
    destinations: Sequence[Destination],
    decoders: DecoderPool,
    scored: Picture | None = None,
) -> Original:
    """Read what the destinations' documents need, and no more. A flag does not fail for want of it.

    `scored` is the picture that the verdict is of, which most often serves for the capture too.
    """
    documents = documents_for(verdict, destinations)
    picture, attributes = scored, None
    try:
        if "secondary_capture" in documents and (scored is None or min(scored.shape) < CAPTURE_SIDE):
            picture = decoders.load(path, CAPTURE_SIDE)
        if "presentation_state" in documents and verdict.flagged_findings:
            with path.open("rb") as file:
                attributes = read_header(file)[0]
    except (UnusableImage, OSError) as error:
        log.warning("document_without_original", cause=type(error).__name__)
    return Original(picture, attributes)
