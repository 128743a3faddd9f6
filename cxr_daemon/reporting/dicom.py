"""What our DICOM objects share: their patient, study, series, equipment and encoding."""

import io
import uuid
from datetime import datetime
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filewriter import dcmwrite

import cxr_daemon.imaging.dicomfile  # noqa: F401 - sets how strict pydicom is
from cxr_daemon import __version__
from cxr_daemon.domain.findings import Region
from cxr_daemon.domain.records import PRODUCT, Header, Message, Report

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


def stand_in_image() -> Dataset:
    """A clean source image for highdicom, which refuses many real headers. `finish` writes the real values."""
    image = Dataset()
    for keyword in FROM_HEADER:
        setattr(image, keyword, "")
    image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID = "2.25.1", "2.25.2", "2.25.3"
    image.SOPClassUID, image.Modality = uid.ComputedRadiographyImageStorage, "CR"
    image.Rows = image.Columns = 1
    return image


def common_arguments(number: int) -> dict[str, Any]:
    """For highdicom's constructors."""
    return {
        "series_instance_uid": "2.25.4",
        "series_number": number,
        "sop_instance_uid": "2.25.5",
        "instance_number": 1,
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": __version__,
        "specific_character_set": "ISO_IR 192",
    }


def device_uid(model: str) -> uid.UID:
    return derived_uid("device", model)


def contributing_equipment(model: str) -> Dataset:
    item, purpose = Dataset(), Dataset()
    purpose.CodeValue, purpose.CodingSchemeDesignator, purpose.CodeMeaning = "109102", "DCM", "Processing Equipment"
    item.PurposeOfReferenceCodeSequence = [purpose]
    item.Manufacturer = PRODUCT
    item.ManufacturerModelName, _, item.SoftwareVersions = model.rpartition("/")
    item.DeviceUID = device_uid(model)
    return item


def refer(item: Dataset, sop_class: str, sop_instance: str) -> Dataset:
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, sop_instance
    return item


def outline(region: Region, header: Header) -> list[float]:
    """Give a region's box as a closed line in the image's pixels: column, row, column, row and so on."""
    left, right = region.box[0] * header.columns, region.box[2] * header.columns
    top, bottom = region.box[1] * header.rows, region.box[3] * header.rows
    return [left, top, right, top, right, bottom, left, bottom, left, top]


def finish(dataset: Dataset, report: Report, document: str) -> Message:
    """Put an object into the image's study, in a new series, and encode it as a Part 10 file."""
    for keyword, name in FROM_HEADER.items():
        setattr(dataset, keyword, getattr(report.header, name))
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = derived_uid(report.id, document)
    dataset.SeriesInstanceUID = derived_uid(report.id, document, "series")
    created = report.created
    # One offset covers all the times of an object. The copied study time may be from another zone than ours, so the
    # object states an offset only if the image did.
    if report.header.utc_offset:
        dataset.TimezoneOffsetFromUTC = report.header.utc_offset
        created = created.astimezone(datetime.strptime(report.header.utc_offset, "%z").tzinfo)
    day, time = created.strftime("%Y%m%d %H%M%S").split()
    for event in ("Series", "InstanceCreation", "PresentationCreation" if dataset.Modality == "PR" else "Content"):
        setattr(dataset, f"{event}Date", day)
        setattr(dataset, f"{event}Time", time)
    return Message(document, dataset.SOPInstanceUID, encode(dataset))


def encode(dataset: Dataset) -> bytes:
    buffer = io.BytesIO()
    dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()
