"""A DICOM file's header, read without touching its pixels."""

import io
import logging
import warnings
import zlib
from pathlib import Path
from typing import BinaryIO

from pydicom import config, filereader
from pydicom.dataset import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian

from cxr_daemon.errors import UnusableImage

HEADER_BYTES = 4 << 20
PIXEL_DATA = 0x7FE00010

# Real headers break the rules, and pydicom's complaints quote the values, which identify patients.
config.settings.reading_validation_mode = config.IGNORE
config.settings.writing_validation_mode = config.IGNORE
logging.getLogger("pydicom").disabled = True
warnings.filterwarnings("ignore", module="pydicom")


def is_raster(path: Path) -> bool:
    """Whether the file is a PNG or a JPEG. A DICOM preamble may hold anything, so its own mark wins."""
    with path.open("rb") as file:
        start = file.read(132)
    return start.startswith((b"\x89PNG", b"\xff\xd8\xff")) and start[128:] != b"DICM"


def read_header(file: BinaryIO, inflate_limit: int = HEADER_BYTES) -> tuple[Dataset, BinaryIO]:
    """The attributes, and a stream that stands at Pixel Data. Of a deflated file only `inflate_limit` is unpacked."""
    try:
        dataset, stream = _read(file, inflate_limit)
        if dataset.get("SOPInstanceUID") or dataset.get("SOPClassUID") or "Rows" in dataset:
            return dataset, stream
        if "DirectoryRecordSequence" in dataset:
            return dataset, stream
    except Exception as error:  # a parser fed arbitrary bytes raises arbitrary errors
        if isinstance(error, OSError) and error.errno:
            raise
    raise UnusableImage("unreadable", "the file is not DICOM, PNG or JPEG, or its header is damaged")


def _read(file: BinaryIO, inflate_limit: int) -> tuple[Dataset, BinaryIO]:
    filereader.read_preamble(file, force=True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        stream = _inflated(file, inflate_limit)
        return filereader.read_dataset(stream, False, True, stop_when=_ends_header), stream
    if not any(file.read(8)):
        raise ValueError("only zeros follow")
    file.seek(0)
    return filereader.read_partial(file, _ends_header, defer_size=1 << 20, force=True), file


def _ends_header(tag: int, *_: object) -> bool:
    """Zeros read as one empty element after another, which over a large file takes minutes."""
    return tag in (PIXEL_DATA, 0)


def _inflated(file: BinaryIO, limit: int) -> BinaryIO:
    inflater, stream = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    while (room := limit - stream.tell()) > 0 and (chunk := file.read(1 << 16)) and not inflater.eof:
        stream.write(inflater.decompress(chunk, room))
    stream.seek(0)
    return stream
