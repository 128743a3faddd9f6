"""The presentation state: outlines that a viewer draws over the original image, and that a reader can switch off."""

import functools
import textwrap

from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

from cxr_daemon.domain.findings import CATALOGUE, Finding
from cxr_daemon.domain.records import Header, Message, Report
from cxr_daemon.reporting import dicom, wording
from cxr_daemon.reporting.encoding import Elements, elements, elements_of

_NOTICE_LAYER = "NOTICE"
_YELLOW = [54000, 35200, 51800]
"""In DICOM's scaling of CIELab."""
_SHUTTER = slice(0x00181600, 0x00181621)
_DESCRIPTION = dicom.description(
    "presentation_state", "PR", 9004, "Chest X-ray triage outlines (machine-made, unverified)"
) | elements(Laterality="", ContentCreatorName="")
_POLYLINE = elements(
    GraphicAnnotationUnits="PIXEL",
    GraphicDimensions=2,
    NumberOfGraphicPoints=5,
    GraphicType="POLYLINE",
    GraphicFilled="N",
)
_ANCHOR = elements(AnchorPointAnnotationUnits="PIXEL", AnchorPointVisibility="N")


def applies_to(report: Report) -> bool:
    """Tell whether there is something to outline, or an outline to withdraw. It can only refer to a grey image."""
    return bool(report.verdict.flagged_findings) and report.header.photometric.startswith("MONOCHROME")


def build(report: Report, original: Dataset | None) -> Message:
    """Make the object. A viewer shows the image as this says, so it repeats the `original`'s own display settings."""
    header, findings = report.header, wording.flagged_findings(report)
    series = elements(SeriesInstanceUID=header.series_uid, ReferencedImageSequence=[dicom.image_reference(header)])
    layers = {finding.name.upper(): f"Suspected {CATALOGUE[finding.name].words}" for finding in findings}
    layers[_NOTICE_LAYER] = "Notice"
    content = elements(
        ContentLabel="WITHDRAWN" if report.withdraws else "CXR_TRIAGE",
        ContentDescription=textwrap.shorten(wording.headline(report), 64, placeholder="..."),
        ReferencedSeriesSequence=[series],
        GraphicLayerSequence=[_layer(name, order, words) for order, (name, words) in enumerate(layers.items(), 1)],
        GraphicAnnotationSequence=[*(_outlines(finding, header) for finding in findings), _notice(report)],
    )
    display = elements_of(_display(original or Dataset(), header))
    return dicom.finish(_DESCRIPTION | display | content, report, "presentation_state")


@functools.cache
def _layer(name: str, order: int, description: str) -> Elements:
    return elements(
        GraphicLayer=name,
        GraphicLayerOrder=order,
        GraphicLayerDescription=description,
        GraphicLayerRecommendedDisplayCIELabValue=_YELLOW,
    )


def _display(original: Dataset, header: Header) -> Dataset:
    state = Dataset()
    if original.get("ModalityLUTSequence"):
        state.ModalityLUTSequence = original.ModalityLUTSequence[:1]
    elif original.get("RescaleSlope"):
        state.RescaleSlope = original.RescaleSlope
        state.RescaleIntercept = original.get("RescaleIntercept") or 0
        state.RescaleType = original.get("RescaleType") or "US"
    if window := _window(original):
        state.SoftcopyVOILUTSequence = [window]
    state.PresentationLUTShape = "INVERSE" if header.photometric == "MONOCHROME1" else "IDENTITY"
    if original.get("ShutterShape") and "BITMAP" not in original.ShutterShape:
        state.update(original[_SHUTTER])
        state.ShutterPresentationValue = 0
    area = _item(
        DisplayedAreaTopLeftHandCorner=[1, 1],
        DisplayedAreaBottomRightHandCorner=[header.columns, header.rows],
        PresentationSizeMode="SCALE TO FIT",
    )
    spacing = original.get("PixelSpacing") or original.get("ImagerPixelSpacing")
    if _is_positive_pair(spacing):
        area.PresentationPixelSpacing = spacing
    elif _is_positive_pair(original.get("PixelAspectRatio")):
        area.PresentationPixelAspectRatio = original.PixelAspectRatio
    else:
        area.PresentationPixelAspectRatio = [1, 1]
    state.DisplayedAreaSelectionSequence = [area]
    return state


def _is_positive_pair(values: object) -> bool:
    return isinstance(values, MultiValue) and len(values) == 2 and all(value and value > 0 for value in values)


def _window(original: Dataset) -> Dataset | None:
    """Take the image's first table or window, as a viewer does. A presentation state holds only one."""
    if original.get("VOILUTSequence"):
        return _item(VOILUTSequence=original.VOILUTSequence[:1])
    if original.get("WindowCenter") is None or not original.get("WindowWidth"):
        return None
    window = Dataset()
    for keyword in ("WindowCenter", "WindowWidth"):
        element = original[keyword]
        setattr(window, keyword, element.value[0] if element.VM > 1 else element.value)
    if original.get("VOILUTFunction"):
        window.VOILUTFunction = original.VOILUTFunction
    return window


def _outlines(finding: Finding, header: Header) -> Elements:
    outlines = [dicom.outline(region, header) for region in finding.regions]
    return elements(
        GraphicLayer=finding.name.upper(),
        GraphicObjectSequence=[_POLYLINE | elements(GraphicData=points) for points in outlines],
        TextObjectSequence=[_text(f"Suspected {CATALOGUE[finding.name].words}", points[:2]) for points in outlines],
    )


def _notice(report: Report) -> Elements:
    words = wording.headline(report) if report.withdraws else wording.NOTICE
    corner = [0.02 * report.header.columns, 0.96 * report.header.rows]
    return elements(GraphicLayer=_NOTICE_LAYER, TextObjectSequence=[_text(words, corner)])


def _text(words: str, point: list[float]) -> Elements:
    return _ANCHOR | elements(UnformattedTextValue=words, AnchorPoint=point)


def _item(**values: object) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
