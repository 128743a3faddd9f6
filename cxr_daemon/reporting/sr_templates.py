"""The structure of each kind of SR, made once by highdicom, with marks where one image's values go."""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from highdicom import sr
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from cxr_daemon.domain.findings import CATALOGUE, Code, FindingName, Side, Zone
from cxr_daemon.domain.records import PRODUCT
from cxr_daemon.reporting import dicom, wording

CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
COMMENT = Code("121106", "DCM", "Comment")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
IMAGE_REGION = Code("111030", "DCM", "Image Region")
TRACKING_NAME = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
SOURCE = Code("121112", "DCM", "Source of Measurement")
_NO_UNITS, _PERCENT = Code("1", "UCUM", "no units"), Code("%", "UCUM", "Percent")


@dataclass(frozen=True)
class Template:
    encoded: bytes
    paths: dict[str, tuple[int, ...]]
    """Where each content item is, by the code value of its name; the image reference is under "IMAGE"."""


@functools.lru_cache(64)
def measurement_report(model: str, state: Code, suspected: Code | None, numbers: tuple[Code, ...]) -> Template:
    """Make TID 1500 with one TID 1501 group about the whole image."""
    statements = {wording.TRIAGE: state}
    if suspected:
        statements[wording.SUSPECTED] = suspected
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid="2.25.6", identifier="Whole image"),
        algorithm_id=_algorithm(model),
        measurements=[_number(code) for code in numbers],
        qualitative_evaluations=[sr.QualitativeEvaluation(*map(_coded, pair)) for pair in statements.items()],
        source_images=[sr.SourceImageForMeasurementGroup.from_source_image(dicom.stand_in_image())],
    )
    group[0].ContentSequence.append(sr.TextContentItem(_coded(COMMENT), "text", "CONTAINS"))
    content = sr.MeasurementReport(_observer(model), _coded(wording.CHEST_XRAY), imaging_measurements=[group])
    return _template(sr.Comprehensive3DSR, content[0], model, 9001)


@functools.lru_cache(256)
def region_group(model: str, name: FindingName, side: Side | None, zone: Zone | None) -> Template:
    """Make a TID 1410 group about one region of a finding. It is encoded as a bare data set, in Explicit VR."""
    sites = None
    if zone:
        laterality = _coded(wording.SIDES[side]) if side else None
        sites = [sr.FindingSite(_coded(wording.ZONES[zone]), laterality)]
    source = sr.SourceImageForRegion.from_source_image(dicom.stand_in_image())
    (group,) = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid="2.25.6", identifier="Region"),
        referenced_region=sr.ImageRegion("POLYLINE", np.zeros((5, 2)), source),
        finding_type=_coded(CATALOGUE[name].code),
        finding_sites=sites,
        algorithm_id=_algorithm(model),
        measurements=[_number(wording.FINDING_SCORE), _number(wording.THRESHOLD)],
    )
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    write_dataset(buffer, group)
    return Template(buffer.getvalue(), dict(_paths(group)))


@functools.lru_cache(8)
def text_report(model: str) -> Template:
    """Modelled on TID 2000, with nothing that a Basic Text SR may not hold."""
    image = dicom.stand_in_image()
    text: Dataset = sr.TextContentItem(_coded(wording.FINDING), "text", "CONTAINS")
    text.ContentSequence = [
        sr.ImageContentItem(_coded(SOURCE), image.SOPClassUID, image.SOPInstanceUID, relationship_type="INFERRED FROM")
    ]
    section: Dataset = sr.ContainerContentItem(
        _coded(Code("59776-5", "LN", "Findings")), False, relationship_type="CONTAINS"
    )
    section.ContentSequence = [text]
    root: Dataset = sr.ContainerContentItem(_coded(wording.IMAGING_REPORT), False)
    root.ContentSequence = [
        *sr.LanguageOfContentItemAndDescendants(_coded(Code("en", "RFC5646", "English"))),
        *_observer(model),
        section,
    ]
    return _template(sr.EnhancedSR, root, model, 9002, uid.BasicTextSRStorage)


def _template(kind: type, root: Dataset, model: str, number: int, sop_class: uid.UID | None = None) -> Template:
    with warnings.catch_warnings(action="ignore"):  # about the stand-in's empty names
        document = kind(
            evidence=[dicom.stand_in_image()],
            content=root,
            is_complete=True,
            series_description="Chest X-ray triage (machine-made, unverified)",
            **dicom.common_arguments(number),
        )
    document.ContributingEquipmentSequence = [dicom.contributing_equipment(model)]
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = wording.LOCAL, f"{PRODUCT} codes"
    document.CodingSchemeIdentificationSequence = [scheme]
    if sop_class:
        document.SOPClassUID = document.file_meta.MediaStorageSOPClassUID = sop_class
    return Template(dicom.encode(document), dict(_paths(document)))


def _paths(parent: Dataset, path: tuple[int, ...] = ()) -> Iterator[tuple[str, tuple[int, ...]]]:
    for index, item in enumerate(parent.get("ContentSequence", ())):
        yield "IMAGE" if item.ValueType == "IMAGE" else item.name.value, (*path, index)
        yield from _paths(item, (*path, index))


def _algorithm(model: str) -> sr.AlgorithmIdentification:
    name, _, version = model.rpartition("/")
    return sr.AlgorithmIdentification(name=name, version=version)


def _number(code: Code) -> sr.Measurement:
    return sr.Measurement(_coded(code), 0, _coded(_PERCENT if code == CERTAINTY else _NO_UNITS))


def _observer(model: str) -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(dicom.device_uid(model), PRODUCT, PRODUCT, model)
    return sr.ObservationContext(
        observer_device_context=sr.ObserverContext(_coded(Code("121007", "DCM", "Device")), device)
    )


def _coded(code: Code) -> sr.CodedConcept:
    return sr.CodedConcept(*code)
