"""What the demo sends, and how."""

import socket
import time
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pynetdicom import build_context, evt

from cxr_daemon.demo.receivers import HOST
from cxr_daemon.errors import CxrError
from cxr_daemon.imaging import load_picture
from cxr_daemon.imaging.dicomfile import is_raster
from cxr_daemon.protocols import associations, pynetdicom_patches
from cxr_daemon.protocols.mllp import FrameReader, frame

CALLER = "DEMO"


def wg04(name: str) -> Dataset:
    """Read a DICOM WG-04 sample from the pydicom-data package."""
    return pydicom.dcmread(str(files("data_store") / "data" / f"{name}.dcm"))


def as_new_study(dataset: Dataset, **attributes: object) -> Dataset:
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID = (uid.generate_uid() for _ in range(3))
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def built_in() -> Iterator[tuple[str, Dataset]]:
    samples = [
        ("Chest, uncompressed", "RG1_UNCR", {}),
        ("Chest, JPEG 2000", "RG1_J2KI", {}),  # A lossless copy under another patient would be an identity conflict.
        ("Leg", "RG3_J2KR", {}),
        ("Leg, tagged as a chest", "RG3_J2KR", {"BodyPartExamined": "CHEST"}),
    ]
    for number, (title, name, changes) in enumerate(samples, 1):
        identity = {
            "PatientName": f"Demo^Sample {number}",
            "PatientID": f"DEMO{number}",
            "AccessionNumber": f"A100{number}",
        }
        yield title, as_new_study(wg04(name), **identity, **changes)


def prior() -> Dataset:
    """Return an earlier study of the first sample's patient. There is only one chest at hand, so it is the same."""
    identity = {"PatientName": "Demo^Sample 1", "PatientID": "DEMO1", "AccessionNumber": "A0901"}
    return as_new_study(wg04("RG1_UNCR"), **identity, StudyDate="20040301")


def send_order(port: int) -> None:
    """Send the first sample's order, a stat one from the emergency department, as a RIS would."""
    segments = [
        "MSH|^~\\&|RIS||CXR-DAEMON||20270104093000||ORM^O01|1|P|2.3",
        "PID|1||DEMO1||Demo^Sample 1",
        "PV1|1|E|ED^4||||||||||||||||V2001",
        "ORC|NW|P3001|F4001||||^^^^^S",
        "OBR|1|P3001|F4001|XRCH^Chest, one view^L||||||||||||||A1001||||||CR",
    ]
    with socket.create_connection((HOST, port), 30) as connection:
        connection.sendall(frame("".join(f"{line}\r" for line in segments).encode()))
        answer = FrameReader(connection, limit=4096).read(time.monotonic() + 30)
    if answer is None or b"MSA|AA" not in answer.content:
        raise CxrError("the daemon did not accept the demo's order")


def from_file(path: Path) -> Dataset:
    """Read a DICOM file as it is, or wrap a picture as a Secondary Capture."""
    if is_raster(path):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.set_pixel_data(load_picture(path, side=1000), "MONOCHROME2", 8)
        return as_new_study(
            dataset, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="DX", PatientName=path.stem[:60]
        )
    dataset = pydicom.dcmread(path, force=True)
    if not (dataset.get("SOPClassUID") and dataset.get("SOPInstanceUID")):
        raise CxrError("the file is not a DICOM object, a PNG or a JPEG")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def store(dataset: Dataset, port: int, caller: str = CALLER, **options: Any) -> Dataset:
    """C-STORE to a daemon on loopback. Returns the status, which is empty if there was no answer."""
    context = build_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
    handlers: Any = [(evt.EVT_CONN_OPEN, lambda event: pynetdicom_patches.patch(event.assoc, 30))]
    association = associations.application_entity(caller, 30).associate(
        HOST, port, [context], "CXRAI", evt_handlers=handlers, **options
    )
    try:
        if not association.is_established:
            return Dataset()
        return association.send_c_store(dataset)
    finally:
        association.release()
