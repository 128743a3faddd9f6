"""From a file to the picture that a viewer would show."""

from pathlib import Path

from cxr_daemon.domain.pictures import MAX_PIXELS
from cxr_daemon.domain.verdict import Picture

SIDE = 300
"""No picture is reduced to a shorter side than this."""


def load_picture(path: Path, side: int = SIDE, max_pixels: int = MAX_PIXELS) -> Picture:
    """Render a DICOM, PNG or JPEG file in this process, or raise UnusableImage."""
    from cxr_daemon.imaging.picture import render  # the codecs load only in processes that decode

    return render(path, side, max_pixels).picture
