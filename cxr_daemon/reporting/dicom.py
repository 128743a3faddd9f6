"""What our DICOM objects share: their patient, study, series, equipment and encoding."""

import functools
import uuid
from datetime import datetime

from pydicom import uid

from cxr_daemon import __version__
from cxr_daemon.domain.findings import Region
from cxr_daemon.domain.records import PRODUCT, Header, Message, Report
from cxr_daemon.protocols.conformance import IMPLEMENTATION_NAME, IMPLEMENTATION_UID, SOP_CLASSES
from cxr_daemon.reporting.encoding import CHARACTER_SET, Elements, elements, joined

_NAMESPACE = uuid.UUID("6aa14d0e-53f0-4c0b-9d55-3f5b1c7e8a21")

FROM_HEADER = {
    "PatientName": "patient_name",
    "PatientID": "patient_id",
    "IssuerOfPatientID": "issuer",
    "PatientBirthDate": "birth_date",
    "PatientSex": "sex",
    "StudyInstanceUID": "study_uid",
    "StudyID": "study_id",
    "StudyDate": "study_date",
    "StudyTime": "study_time",
    "StudyDescription": "study_description",
    "AccessionNumber": "accession",
    "ReferringPhysicianName": "referring_physician",
}


def derived_uid(*parts: str) -> uid.UID:
    return uid.UID(f"2.25.{uuid.uuid5(_NAMESPACE, '/'.join(parts)).int}")


def description(document: str, modality: str, series_number: int, series_description: str) -> Elements:
    """Encode what every object of one kind says of itself."""
    return elements(
        SpecificCharacterSet=CHARACTER_SET,
        SOPClassUID=SOP_CLASSES[document],
        Modality=modality,
        SeriesNumber=series_number,
        SeriesDescription=series_description,
        InstanceNumber=1,
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=__version__,
    )


def device_uid(model: str) -> uid.UID:
    return derived_uid("device", model)


@functools.lru_cache(8)
def contributing_equipment(model: str) -> Elements:
    name, _, version = model.rpartition("/")
    purpose = elements(CodeValue="109102", CodingSchemeDesignator="DCM", CodeMeaning="Processing Equipment")
    item = elements(
        PurposeOfReferenceCodeSequence=[purpose],
        Manufacturer=PRODUCT,
        ManufacturerModelName=name,
        SoftwareVersions=version,
        DeviceUID=device_uid(model),
    )
    return elements(ContributingEquipmentSequence=[item])


def reference(sop_class: str, sop_instance: str) -> Elements:
    return elements(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_instance)


def image_reference(header: Header) -> Elements:
    return reference(header.sop_class_uid, header.sop_instance_uid)


def outline(region: Region, header: Header) -> list[float]:
    """Give a region's box as a closed line in the image's pixels: column, row, column, row and so on."""
    left, right = region.box[0] * header.columns, region.box[2] * header.columns
    top, bottom = region.box[1] * header.rows, region.box[3] * header.rows
    return [left, top, right, top, right, bottom, left, bottom, left, top]


def finish(content: Elements, report: Report, document: str, syntax: uid.UID = uid.ExplicitVRLittleEndian) -> Message:
    """Put an object into the image's study, in a new series, and make a Part 10 file of it."""
    instance = derived_uid(report.id, document)
    copied = {keyword: getattr(report.header, name) for keyword, name in FROM_HEADER.items()}
    placed = elements(SOPInstanceUID=instance, SeriesInstanceUID=derived_uid(report.id, document, "series"), **copied)
    meta = joined(_constant_meta(SOP_CLASSES[document], syntax) | elements(MediaStorageSOPInstanceUID=instance))
    start = bytes(128) + b"DICM" + joined(elements(FileMetaInformationGroupLength=len(meta))) + meta
    equipment = contributing_equipment(report.verdict.model or "")
    return Message(document, instance, start + joined(content | placed | equipment | _times(report, document)))


def _times(report: Report, document: str) -> Elements:
    created, values = report.created, {}
    # One offset covers all the times of an object. The copied study time may be from another zone than ours, so the
    # object states an offset only if the image did.
    if report.header.utc_offset:
        values["TimezoneOffsetFromUTC"] = report.header.utc_offset
        created = created.astimezone(datetime.strptime(report.header.utc_offset, "%z").tzinfo)
    day, time = created.strftime("%Y%m%d %H%M%S").split()
    own_event = "PresentationCreation" if document == "presentation_state" else "Content"
    for event in ("Series", "InstanceCreation", own_event):
        values |= {f"{event}Date": day, f"{event}Time": time}
    if document == "secondary_capture":
        values |= {"DateOfSecondaryCapture": day, "TimeOfSecondaryCapture": time}
    return elements(**values)


@functools.cache
def _constant_meta(sop_class: str, syntax: uid.UID) -> Elements:
    return elements(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class,
        TransferSyntaxUID=syntax,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=IMPLEMENTATION_NAME,
    )
