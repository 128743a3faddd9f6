"""Encodes DICOM data sets in Explicit VR Little Endian, from elements of which most were encoded beforehand.

pydicom encodes each value. What this module adds is that an encoded element can be kept and used again: most of a
document is the same for every image, and a pydicom Dataset would take several milliseconds to write it anew.
"""

import functools
import struct
from collections.abc import Iterable

from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import correct_ambiguous_vr, write_data_element
from pydicom.tag import BaseTag, Tag

import cxr_daemon.imaging.dicomfile  # noqa: F401 - sets how strict pydicom is

CHARACTER_SET = "ISO_IR 192"

Elements = dict[int, bytes]
"""A data set, as its encoded elements by their tags. Two of them are joined with `|`."""


def elements(**values: object) -> Elements:
    """Encode values that are named by their keywords. A sequence is given as a list of its items' Elements."""
    encoded = {}
    for keyword, value in values.items():
        tag, representation = _look_up(keyword)
        if representation == "SQ":
            encoded[int(tag)] = _sequence(tag, map(joined, value))  # type: ignore[call-overload]
        else:
            encoded[int(tag)] = _written(DataElement(tag, representation, value))
    return encoded


def elements_of(dataset: Dataset) -> Elements:
    return {int(element.tag): _written(element) for element in correct_ambiguous_vr(dataset, is_little_endian=True)}


def encapsulated(frame: bytes) -> Elements:
    """Encode one compressed frame as Pixel Data."""
    element = DataElement("PixelData", "OB", encapsulate([frame]), is_undefined_length=True)
    return {int(element.tag): _written(element)}


def joined(data_set: Elements) -> bytes:
    return b"".join([data_set[tag] for tag in sorted(data_set)])


@functools.cache
def _look_up(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), dictionary_VR(keyword)


def _written(element: DataElement) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    write_data_element(buffer, element, CHARACTER_SET)
    return buffer.getvalue()


def _sequence(tag: BaseTag, items: Iterable[bytes]) -> bytes:
    """Frame encoded items, and the sequence around them, with their lengths (PS3.5 7.5)."""
    value = b"".join([struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in items])
    return struct.pack("<HH2sxxI", tag.group, tag.element, b"SQ", len(value)) + value
