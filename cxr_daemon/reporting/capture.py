"""The Secondary Capture: the image with its findings outlined, and the result in words beneath."""

import functools
import io
import textwrap

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid

from cxr_daemon.domain.findings import CATALOGUE, Finding
from cxr_daemon.domain.records import Message, Report
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.reporting import dicom, wording
from cxr_daemon.reporting.encoding import elements, encapsulated

WIDTH = 800
_MARGIN = 18
_QUALITY = 95
_LINE = 3
"""JPEG keeps colour at half the resolution, so a thinner line would be pale."""
_YELLOW = (255, 197, 61)
_EVIDENCE_NOTE = "The line surrounds what raised the score most. It is not the edge of a lesion."
_DESCRIPTION = dicom.description(
    "secondary_capture", "OT", 9003, "Chest X-ray triage (machine-made, not for diagnosis)"
) | elements(
    ImageType=["DERIVED", "SECONDARY", "OTHER"],
    ConversionType="DI",
    PatientOrientation="",
    Laterality="",
    BurnedInAnnotation="YES",  # the source may have had a name in its pixels
    SamplesPerPixel=3,
    PhotometricInterpretation="YBR_FULL_422",
    PlanarConfiguration=0,
    BitsAllocated=8,
    BitsStored=8,
    HighBit=7,
    PixelRepresentation=0,
    LossyImageCompression="01",
    LossyImageCompressionMethod="ISO_10918_1",
)


def build(report: Report, picture: Picture | None) -> Message:
    """Make the object, in JPEG. It is then a tenth of the size, in the outbox and in a PACS that takes it so."""
    canvas, compressed = compose(report, picture), io.BytesIO()
    canvas.save(compressed, "JPEG", quality=_QUALITY, subsampling="4:2:2")
    content = elements(
        Rows=canvas.height,
        Columns=canvas.width,
        LossyImageCompressionRatio=f"{3 * canvas.height * canvas.width / compressed.tell():.1f}",
        SourceImageSequence=[dicom.image_reference(report.header)],
        ImageComments=wording.text(report),
    )
    content |= encapsulated(compressed.getvalue())
    return dicom.finish(_DESCRIPTION | content, report, "secondary_capture", uid.JPEGBaseline8Bit)


def compose(report: Report, picture: Picture | None) -> Image.Image:
    headline, *notes = wording.sentences(report)
    shown = Image.new("RGB", (0, 0))
    if picture is not None:
        shown, note = _outlined(report, picture)
        notes.append(note)
    lines = [(line, _YELLOW if wording.is_flag(report) else "white", 26) for line in textwrap.wrap(headline, 56)]
    lines += [(line, "#d0d0d0", 18) for note in notes for line in textwrap.wrap(note, 84)]
    canvas = Image.new("RGB", (WIDTH, shown.height + 2 * _MARGIN + sum(size + 8 for _, _, size in lines)))
    canvas.paste(shown, ((WIDTH - shown.width) // 2, 0))
    top = shown.height + _MARGIN
    for line, colour, size in lines:
        canvas.paste(colour, (_MARGIN, top), _lettering(line, size))
        top += size + 8
    return canvas


def _outlined(report: Report, picture: Picture) -> tuple[Image.Image, str]:
    """Scale the picture and draw on it. Also give a note, if what is drawn needs one."""
    rows, columns = picture.shape
    scale = min(WIDTH / columns, 2 * WIDTH / rows)
    size = (max(round(columns * scale), 1), max(round(rows * scale), 1))
    scaled = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    shown = Image.fromarray(scaled).convert("RGB")
    if findings := wording.flagged_findings(report):
        for finding in findings:
            _draw_finding(shown, finding)
    elif wording.is_flag(report) and report.verdict.activation is not None:
        _draw_evidence(shown, report.verdict.activation)
        return shown, _EVIDENCE_NOTE
    return shown, ""


def _draw_finding(shown: Image.Image, finding: Finding) -> None:
    label = _lettering(CATALOGUE[finding.name].words, 16)
    for region in finding.regions:
        left, top, right, bottom = np.rint(np.multiply(region.box, shown.size * 2)).astype(int).tolist()
        ImageDraw.Draw(shown).rounded_rectangle((left, top, right, bottom), 10, outline=_YELLOW, width=_LINE)
        across, down = min(left, shown.width - label.width), max(top - label.height - 2, 0)
        shown.paste("black", (across - 3, down, across + label.width + 2, down + label.height))
        shown.paste(_YELLOW, (across, down), label)


def _draw_evidence(shown: Image.Image, activation: Picture) -> None:
    strong = cv2.resize(activation, shown.size, interpolation=cv2.INTER_CUBIC) > 150
    for contour in cv2.findContours(strong.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        ImageDraw.Draw(shown).line([*contour.ravel().tolist(), *contour[0, 0].tolist()], _YELLOW, _LINE)


@functools.lru_cache(64)
def _lettering(line: str, size: int) -> Image.Image:
    """Render a line as a mask. Most lines recur, and rendering is the slowest step of a capture."""
    mask = Image.new("L", (round(_font(size).getlength(line)) + 1, size + 6))
    ImageDraw.Draw(mask).text((0, 0), line, 255, _font(size))
    return mask


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
