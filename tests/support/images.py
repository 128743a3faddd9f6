"""DICOM test objects, made from the WG-04 samples in pydicom-data."""

import copy
import functools
import io
import itertools
from datetime import date

import cv2
import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from cxr_daemon.demo.samples import as_new_study, wg04
from cxr_daemon.imaging.dicomfile import HEADER_BYTES  # noqa: F401 - lets pydicom write broken headers

_numbers = itertools.count(1)


@functools.cache
def chest_pixels(columns=460, rows=490):
    """The WG-04 chest, which has many masses, as 12 bits with bones bright."""
    values = 4095 - wg04("RG1_UNCR").pixel_array / 30000 * 4095
    return cv2.resize(values.clip(0, 4095), (columns, rows), interpolation=cv2.INTER_AREA).round().astype(np.uint16)


@functools.cache
def leg_pixels():
    return (1023 - wg04("RG3_UNCR").pixel_array[::4, ::4]) * 4


def image(pixels=None, **attributes):
    """A CR image of a new study of a new patient. An attribute set to None is left out."""
    pixels = chest_pixels() if pixels is None else pixels
    dataset, number = Dataset(), next(_numbers)
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2", 8 * pixels.itemsize)
    dataset.BitsStored, dataset.HighBit = (12, 11) if pixels.itemsize == 2 else (8, 7)
    usual = {
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        "Modality": "CR",
        "BodyPartExamined": "CHEST",
        "PatientName": "Example^Erika",
        "PatientID": f"PAT{number}",
        "AccessionNumber": f"ACC{number}",
        "StudyDate": f"{date.today():%Y%m%d}",
    }
    as_new_study(dataset, **usual | {key: value for key, value in attributes.items() if value is not None})
    for keyword in (key for key, value in attributes.items() if value is None and key in dataset):
        delattr(dataset, keyword)
    return dataset


def changed(dataset, **attributes):
    dataset = copy.deepcopy(dataset)
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def compressed(dataset, syntax, frame):
    dataset = changed(dataset, PixelData=encapsulate([bytes(frame)]))
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def saved(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def parsed(payload):
    return pydicom.dcmread(io.BytesIO(payload))


def rejection_note(*rejected, title="113037"):
    """A Key Object Selection that names images, made by highdicom."""
    import highdicom
    from pydicom.sr.coding import Code

    blanks = dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "ReferringPhysicianName"), "")
    rejected = [changed(each, **blanks) for each in rejected]
    content = highdicom.ko.KeyObjectSelection(Code(title, "DCM", "Rejected"), referenced_objects=rejected)
    return highdicom.ko.KeyObjectSelectionDocument(
        rejected, content, uid.generate_uid(), 99, uid.generate_uid(), 1, manufacturer="PACS"
    )
