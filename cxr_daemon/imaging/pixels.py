"""A DICOM image's stored values, as one channel."""

import io
import mmap
from typing import Any, BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import codecs

_UNDEFINED_LENGTH = 0xFFFFFFFF
_MAPPING = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def pixel_data(dataset: Dataset, stream: BinaryIO) -> tuple[memoryview, bool]:
    """The value of Pixel Data, not copied, and whether it is encapsulated."""
    whole = (
        stream.getvalue() if isinstance(stream, io.BytesIO) else mmap.mmap(stream.fileno(), 0, _MAPPING, mmap.PROT_READ)
    )
    element = memoryview(whole)[stream.tell() :]
    start = 12 if bytes(element[4:6]) in (b"OB", b"OW", b"UN") else 8
    length = int.from_bytes(element[start - 4 : start], "little" if is_little_endian(dataset) else "big")
    if not length or len(element) <= start:
        raise UnusableImage("no_pixels", "the image has no pixel data")
    return element[start : start + length], length == _UNDEFINED_LENGTH


def is_little_endian(dataset: Dataset) -> bool:
    return dataset.original_encoding[1] is not False


def stored_values(dataset: Dataset, data: memoryview, encapsulated: bool, halvings: int) -> NDArray[Any]:
    """The one frame. A codec that can do so cheaply applies up to `halvings` itself."""
    if dataset.BitsAllocated not in (8, 16, 32):
        raise UnusableImage("unsupported", f"{dataset.BitsAllocated} bits allocated for each pixel are not supported")
    palette = dataset.get("PhotometricInterpretation") == "PALETTE COLOR"
    averageable = not palette and not dataset.get("PixelRepresentation")
    values = _decoded(dataset, data, halvings * averageable) if encapsulated else _native(dataset, data)
    if palette:
        colours = apply_color_lut(values, dataset)[..., :3]
        return _grey(colours)
    return _grey(values) if values.ndim == 3 else _significant_bits(dataset, values)


def _native(dataset: Dataset, data: memoryview) -> NDArray[Any]:
    shape, samples = (dataset.Rows, dataset.Columns), dataset.get("SamplesPerPixel") or 1
    subsampled = dataset.get("PhotometricInterpretation") == "YBR_FULL_422"
    dtype = np.dtype(f"{'<' if is_little_endian(dataset) else '>'}u{dataset.BitsAllocated // 8}")
    count = shape[0] * shape[1] * (2 if subsampled else samples)
    if len(data) < count * dtype.itemsize:
        raise UnusableImage("truncated", f"the pixel data holds {len(data)} of {count * dtype.itemsize} bytes")
    values = np.frombuffer(data, dtype, count).astype(dtype.newbyteorder("="), copy=False)
    if subsampled:
        return values.reshape(-1, 4)[:, :2].reshape(shape)
    if samples == 1:
        return values.reshape(shape)
    if dataset.get("PlanarConfiguration"):
        return np.moveaxis(values.reshape(samples, *shape), 0, -1)
    return values.reshape(*shape, samples)


def _decoded(dataset: Dataset, data: memoryview, halvings: int) -> NDArray[Any]:
    syntax, shape = dataset.file_meta.get("TransferSyntaxUID"), (dataset.Rows, dataset.Columns)
    frame = next(generate_frames(bytes(data), number_of_frames=1))
    if syntax == uid.RLELossless:
        return codecs.decode_rle(frame, shape, dataset.get("SamplesPerPixel") or 1, dataset.BitsAllocated // 8)
    if frame.startswith(b"\xff\xd8"):
        return codecs.decode_jpeg(frame, shape)
    if syntax in uid.JPEG2000TransferSyntaxes:
        return codecs.decode_jpeg2000(frame, shape, halvings)
    raise UnusableImage("unsupported", f"the pixel data is not in a supported encoding (transfer syntax {syntax})")


def _grey(colours: NDArray[Any]) -> NDArray[Any]:
    """Headers confuse RGB and YBR, but a radiograph is grey: take the reading that makes it so."""
    sample = colours[::8, ::8].astype(np.float32)
    middle = 1 << (8 * colours.itemsize - 1)
    if np.abs(sample[..., 1:] - middle).mean() < np.abs(sample[..., 1:] - sample[..., :1]).mean():
        return np.ascontiguousarray(colours[..., 0])
    return cv2.transform(np.ascontiguousarray(colours), _LUMA[None])


def _significant_bits(dataset: Dataset, values: NDArray[Any]) -> NDArray[Any]:
    """Bits outside Bits Stored are either an overlay or the top of the picture, under a wrong header.

    Masking removes an overlay's edges and adds edges to a picture, so the smoother reading is the right one.
    """
    width, signed = 8 * values.itemsize, bool(dataset.get("PixelRepresentation"))
    stored = min(dataset.get("BitsStored") or width, width)
    top = min(max((dataset.get("HighBit") or 0) + 1, stored), width)
    whole = values.view(f"i{values.itemsize}") if signed else values
    if (
        top == stored
        and int(whole.max()) < 1 << (stored - signed)
        and not (signed and whole.min() < -(1 << stored - 1))
    ):
        return whole
    masked = (whole << (width - top)) >> (width - stored)
    return masked if _roughness(masked) <= _roughness(whole) else whole


def _roughness(values: NDArray[Any]) -> float:
    across, down = values[::4].astype(np.float32), values[:, ::4].astype(np.float32)
    return float(np.square(np.diff(across, axis=1)).mean() + np.square(np.diff(down, axis=0)).mean())
