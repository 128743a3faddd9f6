"""The display pipeline of PS3.3 C.11: Modality LUT, VOI, then one inversion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.imaging.attributes import number
from cxr_daemon.imaging.dicomfile import is_little_endian
from cxr_daemon.imaging.geometry import Mask

Values = NDArray[np.floating[Any]]
Positions = tuple[NDArray[np.intp], ...]


def display(dataset: Dataset, stored: NDArray[Any], hidden: Mask, precision: int | None) -> Picture:
    """Show stored values as a viewer would. What is `hidden` has no say in the range of the grey levels.

    `precision` is the number of bits according to a compressed stream, if the values come from one.
    """
    anatomy = _anatomy(stored, hidden | _padding(dataset, stored))
    values = stored.astype(np.float32)
    if precision:
        values = _on_the_windows_scale(dataset, values, anatomy, _range(precision, stored.dtype.kind == "i"))
    values = _apply_modality_lut(dataset, values)
    shown = _apply_voi(dataset, values)
    if shown is None and stored.dtype == np.uint8 and 0 <= values.min() <= values.max() < 256:
        shown = np.minimum(values / 255, 1)  # eight bits with no window are ready to show
    if shown is None or not _shows_detail(shown[anatomy]):
        shown = _apply_own_range(values, anatomy)
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        shown = 1 - shown
    return _to_picture(shown)


def stretch(stored: NDArray[Any]) -> Picture:
    """Show values that come with no header: on the scale of 8, 10, 12, 14 or 16 bits if they fill much of it."""
    values, anatomy = stored.astype(np.float32), _anatomy(stored, np.zeros(stored.shape, bool))
    bits = max(int(stored.max()).bit_length(), 8)
    shown: Values = values / ((1 << (bits + bits % 2)) - 1)
    if np.ptp(np.percentile(shown[anatomy], (2, 98))) < 0.4:
        shown = _apply_own_range(values, anatomy)
    return _to_picture(shown)


def _to_picture(shown: Values) -> Picture:
    return (shown * 255 + 0.5).astype(np.uint8)


def _range(bits: int, signed: bool) -> range:
    if signed:
        return range(-(1 << (bits - 1)), 1 << (bits - 1))
    return range(1 << bits)


def _on_the_windows_scale(dataset: Dataset, values: Values, anatomy: Positions, coded: range) -> Values:
    """Settle whose numbers the window is written in, where a stream and its header differ in sign or precision.

    The values are moved to the header's range if the window then shows more of them.
    """
    declared = _range(dataset.get("BitsStored") or dataset.BitsAllocated, bool(dataset.get("PixelRepresentation")))
    if declared == coded:
        return values
    moved = (values - coded.start) * (len(declared) / len(coded)) + declared.start
    margin = 0.3
    if values.min() < declared.start or values.max() >= declared.stop:
        margin = 0  # as they are, the values contradict the header
    if _bits_shown(dataset, moved[anatomy]) > _bits_shown(dataset, values[anatomy]) + margin:
        return moved
    return values


def _bits_shown(dataset: Dataset, stored: Values) -> float:
    """Return the entropy of the grey levels under the header's window, or 0 if it has none."""
    shown = _apply_voi(dataset, _apply_modality_lut(dataset, stored))
    if shown is None:
        return 0
    shares = np.unique((shown * 32).round(), return_counts=True)[1] / shown.size
    return float(-(shares * np.log2(shares)).sum())


def _apply_modality_lut(dataset: Dataset, values: Values) -> Values:
    if (looked_up := _look_up(dataset, "ModalityLUTSequence", values)) is not None:
        return looked_up[0]
    return values * (number(dataset, "RescaleSlope") or 1) + (number(dataset, "RescaleIntercept") or 0)


def _apply_voi(dataset: Dataset, values: Values) -> Values | None:
    """Map values to the range from 0 to 1 by the header's first table or window, if it has a valid one."""
    if (looked_up := _look_up(dataset, "VOILUTSequence", values)) is not None:
        return looked_up[0] / looked_up[1]
    centre, width = number(dataset, "WindowCenter"), number(dataset, "WindowWidth")
    if centre is None or width is None:
        return None
    function = dataset.get("VOILUTFunction")
    if function not in ("SIGMOID", "LINEAR_EXACT"):
        centre, width = centre - 0.5, width - 1
    if width <= 0:
        return None
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    return np.clip((values - centre) / width + 0.5, 0, 1)


def _look_up(dataset: Dataset, sequence: str, values: Values) -> tuple[Values, int] | None:
    """Return the values through the sequence's first table, and the largest output that the table's depth allows."""
    item = (dataset.get(sequence) or [Dataset()])[0]
    if not item.get("LUTDescriptor") or not item.get("LUTData"):
        return None
    entries, first, bits = item.LUTDescriptor
    entries = entries & 0xFFFF or 0x10000
    if first >= 0x8000 and values.min() < 0:
        first -= 0x10000
    if isinstance(item.LUTData, bytes):
        table = np.frombuffer(item.LUTData, "<u2" if is_little_endian(dataset) else ">u2")
    else:
        table = np.array(item.LUTData, ndmin=1).astype(np.uint16)
    if bits <= 8 and len(table) == (entries + 1) // 2:  # two entries are packed into each word
        table = table.astype("<u2").view(np.uint8)[:entries]
    index = np.clip(np.rint(values) - first, 0, len(table) - 1).astype(np.intp)
    return table.astype(np.float32)[index], (1 << max(bits, int(table.max()).bit_length(), 1)) - 1


def _padding(dataset: Dataset, stored: NDArray[Any]) -> Mask:
    limits = []
    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        limit = number(dataset, keyword)
        if limit is not None:
            if limit >= 0x8000 and stored.dtype.kind == "i":
                limit -= 0x10000
            limits.append(limit)
    if not limits:
        return np.zeros(stored.shape, bool)
    return (stored >= min(limits)) & (stored <= max(limits))


def _anatomy(stored: NDArray[Any], excluded: Mask) -> Positions:
    """Sample the positions that are neither excluded nor in a flat band, such as collimation, along an edge."""
    step = max(min(stored.shape) // 100, 1)
    sample = stored[::step, ::step].astype(np.float32)
    rows = columns = slice(None)
    for _ in range(2):
        rows = _varying_lines(sample[:, columns].std(axis=1))
        columns = _varying_lines(sample[rows].std(axis=0))
    inside = np.zeros(sample.shape, bool)
    inside[rows, columns] = True
    if (wanted := inside & ~excluded[::step, ::step]).any():
        inside = wanted
    return tuple(index * step for index in np.nonzero(inside))


def _varying_lines(spread: Values) -> slice:
    lines = np.flatnonzero(spread >= 0.1 * np.median(spread) + 0.02 * spread.max())
    if len(lines) > 10:  # the line at a band's edge is a blend of band and picture
        return slice(lines[0] + 1, lines[-1])
    return slice(lines[0], lines[-1] + 1)


def _shows_detail(shown: Values) -> bool:
    """Return False for a window that misses the picture or flattens it, as one written for other values does."""
    low, high = np.percentile(shown, (2, 98))
    return bool(high - low > 0.15 and np.mean((shown > 0.004) & (shown < 0.996)) > 0.3)


def _apply_own_range(values: Values, anatomy: Positions) -> Values:
    low, high = (float(limit) for limit in np.percentile(values[anatomy], (0.5, 99.5)))
    return np.clip((values - low) / max(high - low, 1e-6), 0, 1)
