"""The Secondary Capture: the image with its activation map, and the result in words beneath."""

import functools
import textwrap
import warnings

import numpy as np
from highdicom.sc import SCImage
from PIL import Image, ImageDraw, ImageFont
from pydicom.dataset import Dataset

from cxr_daemon.domain.records import Message, Report
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.reporting import dicom, wording
from cxr_daemon.reporting.overlay import heat_layer

WIDTH = 800
_MARGIN = 18
_MAP_NOTE = "Colour shows what raised the score. It does not outline a lesion."


def build(report: Report, picture: Picture | None) -> Message:
    header = report.header
    with warnings.catch_warnings(action="ignore"):  # about the empty names, which `finish` fills
        capture: Dataset = SCImage(
            np.asarray(compose(report, picture)),
            "RGB",
            8,
            "PATIENT",
            "2.25.1",
            patient_orientation=("L", "F"),
            series_description="Chest X-ray triage (machine-made, not for diagnosis)",
            **dicom.common_arguments(9003),
        )
    capture.PatientOrientation = capture.Laterality = ""
    capture.BurnedInAnnotation = "YES"  # the source may have had a name in its pixels
    capture.SourceImageSequence = [dicom.refer(Dataset(), header.sop_class_uid, header.sop_instance_uid)]
    capture.ContributingEquipmentSequence = [dicom.contributing_equipment(report.verdict.model or "")]
    capture.ImageComments = wording.text(report)
    return dicom.finish(capture, report, "secondary_capture")


def compose(report: Report, picture: Picture | None) -> Image.Image:
    activation = None if picture is None else report.verdict.activation
    headline, *rest = wording.sentences(report)
    notes = [
        line for sentence in [*rest, *[_MAP_NOTE] * (activation is not None)] for line in textwrap.wrap(sentence, 84)
    ]
    top = 0 if picture is None else min(round(WIDTH * picture.shape[0] / picture.shape[1]), 2 * WIDTH)
    canvas = Image.new("RGB", (WIDTH, top + 2 * _MARGIN + 44 + 25 * len(notes)))
    if picture is not None:
        size = (round(top * picture.shape[1] / picture.shape[0]), top)
        corner = ((WIDTH - size[0]) // 2, 0)
        canvas.paste(Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC), corner)
        if activation is not None:
            layer = heat_layer(activation, size)
            canvas.paste(layer, corner, layer)
    draw = ImageDraw.Draw(canvas)
    draw.text((_MARGIN, top + _MARGIN), headline, "#ffc53d" if wording.finding(report) else "white", _font(29))
    for row, line in enumerate(notes):
        draw.text((_MARGIN, top + _MARGIN + 44 + 25 * row), line, "#d0d0d0", _font(18))
    return canvas


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
