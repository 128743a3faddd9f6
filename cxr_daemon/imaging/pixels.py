"""Reads a DICOM image's stored values, as one channel."""

import io
import mmap
from dataclasses import dataclass
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import colour
from cxr_daemon.imaging.dicomfile import is_little_endian, transfer_syntax, unsupported_syntax
from cxr_daemon.imaging.frames import Frame, cut_short
from cxr_daemon.imaging.jpeg import decode_jpeg
from cxr_daemon.imaging.jpeg2000 import decode_jpeg2000

_UNDEFINED_LENGTH = 0xFFFFFFFF
_MAPPING = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
_GE_BIG_ENDIAN_PIXELS = "1.2.840.113619.5.2"


@dataclass(frozen=True)
class PixelData:
    value: memoryview
    is_encapsulated: bool


def pixel_data(dataset: Dataset, stream: BinaryIO) -> PixelData:
    """Return the element at which the stream stands, without copying it."""
    if isinstance(stream, io.BytesIO):
        whole = memoryview(stream.getvalue())
    else:
        whole = memoryview(mmap.mmap(stream.fileno(), 0, _MAPPING, mmap.PROT_READ))
    element, start = whole[stream.tell() :], 8
    if bytes(element[4:6]) in (b"OB", b"OW", b"UN"):
        start = 12
    length = int.from_bytes(element[start - 4 : start], "little" if is_little_endian(dataset) else "big")
    if not length or len(element) <= start:
        raise UnusableImage("no_pixels", "the image has no pixel data")
    return PixelData(element[start : start + length], length == _UNDEFINED_LENGTH)


def stored_values(dataset: Dataset, data: PixelData, halvings: int) -> Frame:
    """Decode the one frame. A codec that can do so cheaply applies up to `halvings` itself."""
    if dataset.BitsAllocated not in (8, 16, 32):
        raise UnusableImage("unsupported", f"{dataset.BitsAllocated} bits allocated for each pixel are not supported")
    has_palette = dataset.get("PhotometricInterpretation") == "PALETTE COLOR"
    if has_palette or dataset.get("PixelRepresentation"):
        halvings = 0  # neither indexes nor two's complements can be averaged
    if data.is_encapsulated:
        frame = _decompressed(dataset, data.value, halvings)
    else:
        frame = Frame(_native(dataset, data.value))
    if has_palette:
        return Frame(colour.to_grey(apply_color_lut(frame.values, dataset)[..., :3], may_be_ybr=False))
    if frame.values.ndim == 3:
        return Frame(colour.to_grey(frame.values))
    return _significant_bits(dataset, frame)


def _native(dataset: Dataset, data: memoryview) -> NDArray[Any]:
    syntax = transfer_syntax(dataset)
    if syntax and syntax != _GE_BIG_ENDIAN_PIXELS and syntax.type != "Transfer Syntax":
        raise unsupported_syntax(syntax)
    dtype = np.dtype(f"<u{dataset.BitsAllocated // 8}")
    if syntax == _GE_BIG_ENDIAN_PIXELS or not is_little_endian(dataset):
        dtype = dtype.newbyteorder(">")
    shape, samples = (dataset.Rows, dataset.Columns), dataset.get("SamplesPerPixel") or 1
    count = shape[0] * shape[1] * samples
    is_subsampled = dataset.get("PhotometricInterpretation") == "YBR_FULL_422" and len(data) < count * dtype.itemsize
    if is_subsampled:
        count = shape[0] * shape[1] * 2
    if len(data) < count * dtype.itemsize:
        raise UnusableImage("truncated", f"the pixel data holds {len(data)} of {count * dtype.itemsize} bytes")
    values = np.frombuffer(data, dtype, count).astype(dtype.newbyteorder("="), copy=False)
    if is_subsampled:  # two pixels are stored as Y, Y, Cb, Cr
        return values.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(*shape, 3)
    return _arranged(values, shape, samples, in_planes=bool(dataset.get("PlanarConfiguration")))


def _arranged(values: NDArray[Any], shape: tuple[int, int], samples: int, in_planes: bool) -> NDArray[Any]:
    if samples == 1:
        return values.reshape(shape)
    if samples != 3:
        raise UnusableImage("unsupported", f"{samples} samples for each pixel are not supported")
    if in_planes:
        return np.moveaxis(values.reshape(samples, *shape), 0, -1)
    return values.reshape(*shape, samples)


def _decompressed(dataset: Dataset, data: memoryview, halvings: int) -> Frame:
    syntax, shape = transfer_syntax(dataset), (dataset.Rows, dataset.Columns)
    stream = next(generate_frames(bytes(data), number_of_frames=1))
    if syntax == uid.RLELossless:
        return Frame(_decode_rle(dataset, stream))
    if stream.startswith(b"\xff\xd8"):
        return decode_jpeg(stream, shape)
    if syntax in uid.JPEG2000TransferSyntaxes:
        return decode_jpeg2000(stream, shape, halvings)
    if syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        raise UnusableImage("undecodable", "the pixel data is not the JPEG that its transfer syntax announces")
    raise unsupported_syntax(syntax)


def _decode_rle(dataset: Dataset, stream: bytes) -> NDArray[Any]:
    shape, samples = (dataset.Rows, dataset.Columns), dataset.get("SamplesPerPixel") or 1
    dtype, count = np.dtype(f"<u{dataset.BitsAllocated // 8}"), shape[0] * shape[1] * samples
    decoded = imagecodecs.dicomrle_decode(stream, dtype, out=count * dtype.itemsize)
    if len(decoded) < count * dtype.itemsize:
        raise cut_short()
    return _arranged(np.frombuffer(decoded, dtype, count), shape, samples, in_planes=True)


def _significant_bits(dataset: Dataset, frame: Frame) -> Frame:
    """Read the values that lie outside what the header allows.

    They are an overlay in the high bits, numbers of the other sign, or the true picture under a wrong header.
    A wrong reading adds edges, so the smoothest one is taken.
    """
    values, width, signed = frame.values, 8 * frame.values.itemsize, bool(dataset.get("PixelRepresentation"))
    stored = min(dataset.get("BitsStored") or width, width)
    top = min(max((dataset.get("HighBit") or 0) + 1, stored), width)
    if signed and frame.precision is None:
        values = values.view(f"i{values.itemsize}")
    lowest = -(1 << (stored - 1)) if signed else 0
    if top == stored and int(values.max()) < lowest + (1 << stored) and _none_below(values, lowest):
        return Frame(values, frame.precision)
    readings = [Frame(_bit_field(values, top, stored, signed))]
    if frame.precision and signed != (values.dtype.kind == "i"):
        readings.append(Frame(_bit_field(values, frame.precision, frame.precision, signed), frame.precision))
    readings.append(Frame(values, frame.precision))
    return min(readings, key=lambda reading: _roughness(reading.values))


def _none_below(values: NDArray[Any], lowest: int) -> bool:
    return values.dtype.kind == "u" or int(values.min()) >= lowest


def _bit_field(values: NDArray[Any], top: int, bits: int, signed: bool) -> NDArray[Any]:
    """Read the `bits` that lie below bit number `top` as a number."""
    width = 8 * values.itemsize
    typed = values.view(f"{'i' if signed else 'u'}{values.itemsize}")
    return (typed << (width - top)) >> (width - bits)


def _roughness(values: NDArray[Any]) -> float:
    across, down = values[::4].astype(np.float32), values[:, ::4].astype(np.float32)
    return float(np.square(np.diff(across, axis=1)).mean() + np.square(np.diff(down, axis=0)).mean())
