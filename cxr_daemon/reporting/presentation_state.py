"""The presentation state: outlines that a viewer draws over the original image, and that a reader can switch off."""

import textwrap

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.multival import MultiValue

from cxr_daemon import __version__
from cxr_daemon.domain.findings import CATALOGUE, Finding
from cxr_daemon.domain.records import PRODUCT, Header, Message, Report
from cxr_daemon.reporting import dicom, wording

_NOTICE_LAYER = "NOTICE"
_YELLOW = [54000, 35200, 51800]
"""In DICOM's scaling of CIELab."""
_SHUTTER = slice(0x00181600, 0x00181621)


def applies_to(report: Report) -> bool:
    """Tell whether there is something to outline, or an outline to withdraw. It can only refer to a grey image."""
    return bool(report.verdict.flagged_findings) and report.header.photometric.startswith("MONOCHROME")


def build(report: Report, original: Dataset | None) -> Message:
    """Make the object. A viewer shows the image as this says, so it repeats the `original`'s own display settings."""
    header, findings = report.header, wording.flagged_findings(report)
    state = _described(report)
    series = _item(SeriesInstanceUID=header.series_uid)
    series.ReferencedImageSequence = [dicom.refer(Dataset(), header.sop_class_uid, header.sop_instance_uid)]
    state.ReferencedSeriesSequence = [series]
    _copy_display(original or Dataset(), header, state)
    layers = {finding.name.upper(): f"Suspected {CATALOGUE[finding.name].words}" for finding in findings}
    layers[_NOTICE_LAYER] = "Notice"
    state.GraphicLayerSequence = [
        _item(
            GraphicLayer=name,
            GraphicLayerOrder=order,
            GraphicLayerDescription=description,
            GraphicLayerRecommendedDisplayCIELabValue=_YELLOW,
        )
        for order, (name, description) in enumerate(layers.items(), 1)
    ]
    state.GraphicAnnotationSequence = [*(_outlines(finding, header) for finding in findings), _notice(report)]
    return dicom.finish(state, report, "presentation_state")


def _described(report: Report) -> Dataset:
    state = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.GrayscaleSoftcopyPresentationStateStorage,
        Modality="PR",
        Laterality="",
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=__version__,
        SeriesNumber=9004,
        SeriesDescription="Chest X-ray triage outlines (machine-made, unverified)",
        InstanceNumber=1,
        ContentLabel="WITHDRAWN" if report.withdraws else "CXR_TRIAGE",
        ContentDescription=textwrap.shorten(wording.headline(report), 64, placeholder="..."),
        ContentCreatorName="",
        ContributingEquipmentSequence=[dicom.contributing_equipment(report.verdict.model or "")],
    )
    state.file_meta = FileMetaDataset()
    state.file_meta.MediaStorageSOPClassUID = state.SOPClassUID
    state.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return state


def _copy_display(original: Dataset, header: Header, state: Dataset) -> None:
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


def _outlines(finding: Finding, header: Header) -> Dataset:
    layer = _item(GraphicLayer=finding.name.upper(), GraphicObjectSequence=[], TextObjectSequence=[])
    for region in finding.regions:
        points = dicom.outline(region, header)
        layer.GraphicObjectSequence.append(
            _item(
                GraphicAnnotationUnits="PIXEL",
                GraphicDimensions=2,
                NumberOfGraphicPoints=len(points) // 2,
                GraphicData=points,
                GraphicType="POLYLINE",
                GraphicFilled="N",
            )
        )
        layer.TextObjectSequence.append(_text(f"Suspected {CATALOGUE[finding.name].words}", points[:2]))
    return layer


def _notice(report: Report) -> Dataset:
    words = wording.headline(report) if report.withdraws else wording.NOTICE
    corner = [0.02 * report.header.columns, 0.96 * report.header.rows]
    return _item(GraphicLayer=_NOTICE_LAYER, TextObjectSequence=[_text(words, corner)])


def _text(words: str, point: list[float]) -> Dataset:
    return _item(
        UnformattedTextValue=words, AnchorPointAnnotationUnits="PIXEL", AnchorPoint=point, AnchorPointVisibility="N"
    )


def _item(**values: object) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
