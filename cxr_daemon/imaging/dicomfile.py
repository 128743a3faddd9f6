"""Reads a DICOM file's header, within limits, without touching its pixels."""

import io
import logging
import warnings
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import config, filereader
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from cxr_daemon.errors import UnusableImage

HEADER_BYTES = 4 << 20
"""No longer attribute is read, and no more is unpacked of a deflated file's header."""

MAX_HEADER_ENTRIES = 20_000
"""The most elements and sequence items that a header may have. A radiograph has a few hundred."""

MAX_HEADER_MB = 64

_PIXEL_DATA = 0x7FE00010
_TAG_AND_LENGTH = 8
_ITEM_TAGS = (b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00")

# Real headers break the rules, and pydicom's complaints quote the values, which identify patients.
config.settings.reading_validation_mode = config.IGNORE
config.settings.writing_validation_mode = config.IGNORE
logging.getLogger("pydicom").disabled = True
warnings.filterwarnings("ignore", module="pydicom")


def is_raster(path: Path) -> bool:
    """Tell whether the file is a PNG or a JPEG. A DICOM preamble may hold anything, so its own mark wins."""
    with path.open("rb") as file:
        start = file.read(132)
    return start.startswith((b"\x89PNG", b"\xff\xd8\xff")) and start[128:] != b"DICM"


def read_header(file: BinaryIO, inflate_limit: int = HEADER_BYTES) -> tuple[Dataset, BinaryIO]:
    """Return the attributes, and a stream that stands at Pixel Data, or raise UnusableImage.

    Of a deflated file only `inflate_limit` bytes are unpacked.
    """
    reader, syntax = _LimitedReader(file), None
    try:
        filereader.read_preamble(file, force=True)
        meta = _read_explicit(reader, stop_when=lambda tag, *_: tag >> 16 != 2)
        syntax = meta.get("TransferSyntaxUID")
        if syntax == DeflatedExplicitVRLittleEndian:
            reader = _LimitedReader(_inflated(file, inflate_limit))
            dataset = _read_explicit(reader, stop_when=_ends_header)
            dataset.file_meta = FileMetaDataset(meta)
        else:
            dataset = _read_from_start(reader)
        if not reader.is_exhausted and _is_dicom_object(dataset):
            return dataset, reader.stream
    except Exception as error:  # a parser fed arbitrary bytes raises arbitrary errors
        if isinstance(error, OSError) and error.errno:
            raise
    if reader.is_exhausted:
        limits = f"{MAX_HEADER_ENTRIES} elements or {MAX_HEADER_MB} MB"
        raise UnusableImage("too_large", f"the header is over the limit of {limits}")
    if isinstance(syntax, UID) and syntax.is_private and syntax.is_valid:
        raise unsupported_syntax(syntax)
    raise UnusableImage("unreadable", "the file is not DICOM, PNG or JPEG, or its header is damaged")


def transfer_syntax(dataset: Dataset) -> UID:
    """Return the file's transfer syntax, which is empty if it has no file meta information."""
    return UID(str(dataset.file_meta.get("TransferSyntaxUID") or ""))


def is_little_endian(dataset: Dataset) -> bool:
    return dataset.original_encoding[1] is not False


def unsupported_syntax(syntax: UID) -> UnusableImage:
    if not syntax.is_valid:
        return UnusableImage("unsupported", "the transfer syntax is absent or damaged")
    return UnusableImage("unsupported", f"the transfer syntax is not supported: {syntax.name}")


class _LimitedReader:
    """Ends the parsing of a header that is far larger than any real one.

    pydicom makes an object of about 1 KB of every element and item, and finds each by a read of eight bytes. Items
    inside a value that it reads whole are counted too, since it would parse them when the value is used.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self._entries_left, self._bytes_left = MAX_HEADER_ENTRIES, MAX_HEADER_MB << 20

    @property
    def is_exhausted(self) -> bool:
        return self._entries_left < 0 or self._bytes_left < 0

    def read(self, size: int) -> bytes:
        data = self.stream.read(min(size, max(self._bytes_left, 0) + 1))
        self._bytes_left -= len(data)
        if size == _TAG_AND_LENGTH:
            self._entries_left -= 1
        elif size > _TAG_AND_LENGTH:
            self._entries_left -= sum(map(data.count, _ITEM_TAGS))
        if self.is_exhausted:
            raise ValueError("the header is too large")
        return data


def _read_explicit(reader: Any, stop_when: Any) -> Dataset:
    return filereader.read_dataset(reader, is_implicit_VR=False, is_little_endian=True, stop_when=stop_when)


def _read_from_start(reader: Any) -> Dataset:
    if not any(reader.read(_TAG_AND_LENGTH)):
        raise ValueError("only zeros follow")
    reader.seek(0)
    dataset = filereader.read_partial(reader, _ends_header, defer_size=HEADER_BYTES, force=True)
    for element in list(dataset.values()):
        if isinstance(element, RawDataElement) and element.value is None and element.length:
            del dataset[element.tag]  # it was skipped for its length, and must not be fetched later
    return dataset


def _is_dicom_object(dataset: Dataset) -> bool:
    has_uid = dataset.get("SOPInstanceUID") or dataset.get("SOPClassUID")
    return bool(has_uid) or "Rows" in dataset or "DirectoryRecordSequence" in dataset


def _ends_header(tag: int, *_: object) -> bool:
    """Stop at Pixel Data, and at zeros, which would read as one empty element after another."""
    return tag in (_PIXEL_DATA, 0)


def _inflated(file: BinaryIO, limit: int) -> BinaryIO:
    inflater, stream = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    while (room := limit - stream.tell()) > 0 and (chunk := file.read(1 << 16)) and not inflater.eof:
        stream.write(inflater.decompress(chunk, room))
    stream.seek(0)
    return stream
