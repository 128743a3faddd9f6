"""The display pipeline of PS3.3 C.11: Modality LUT, VOI, then one inversion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.imaging.pixels import is_little_endian

Values = NDArray[np.floating[Any]]


def display(dataset: Dataset, stored: NDArray[Any]) -> Picture:
    values = _modality(dataset, stored.astype(np.float32))
    body = _body(stored, _padding(dataset, stored))
    shown = _voi(dataset, values)
    if shown is None and stored.dtype == np.uint8 and 0 <= values.min() <= values.max() < 256:
        shown = np.minimum(values / 255, 1)  # eight bits with no window are ready to show
    if shown is None or not _shows_detail(shown[body]):
        shown = _own_range(values, body)
    inverted = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
    return _to_picture(1 - shown if inverted or dataset.get("PresentationLUTShape") == "INVERSE" else shown)


def stretch(stored: NDArray[Any]) -> Picture:
    """Show values that come with no header."""
    return _to_picture(_own_range(stored.astype(np.float32), _body(stored, np.zeros(stored.shape, bool))))


def _to_picture(shown: Values) -> Picture:
    return (shown * 255 + 0.5).astype(np.uint8)


def _number(dataset: Dataset, keyword: str) -> float | None:
    """The first value, if it is a finite number. Some devices write a decimal comma."""
    try:
        value = dataset.get(keyword)
        number = float(str(value[0] if isinstance(value, MultiValue) else value).replace(",", "."))
    except (ValueError, IndexError):
        return None
    return number if np.isfinite(number) else None


def _modality(dataset: Dataset, values: Values) -> Values:
    if (looked_up := _look_up(dataset, "ModalityLUTSequence", values)) is not None:
        return looked_up[0]
    return values * (_number(dataset, "RescaleSlope") or 1) + (_number(dataset, "RescaleIntercept") or 0)


def _voi(dataset: Dataset, values: Values) -> Values | None:
    if (looked_up := _look_up(dataset, "VOILUTSequence", values)) is not None:
        return looked_up[0] / looked_up[1]
    centre, width = _number(dataset, "WindowCenter"), _number(dataset, "WindowWidth")
    function = dataset.get("VOILUTFunction")
    if centre is None or width is None or width <= (0 if function in ("SIGMOID", "LINEAR_EXACT") else 1):
        return None
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, width - 1
    return np.clip((values - centre) / width + 0.5, 0, 1)


def _look_up(dataset: Dataset, sequence: str, values: Values) -> tuple[Values, int] | None:
    """The values through the sequence's first table, and the largest output that the table's depth allows."""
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
    if bits <= 8 and len(table) == (entries + 1) // 2:
        table = table.astype("<u2").view(np.uint8)[:entries]
    index = np.clip(np.rint(values) - first, 0, len(table) - 1).astype(np.intp)
    return table.astype(np.float32)[index], (1 << max(bits, int(table.max()).bit_length(), 1)) - 1


def _padding(dataset: Dataset, stored: NDArray[Any]) -> NDArray[np.bool_]:
    limits = [_number(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    found = [limit - 0x10000 * (limit >= 0x8000 and stored.dtype.kind == "i") for limit in limits if limit is not None]
    return (stored >= min(found)) & (stored <= max(found)) if found else np.zeros(stored.shape, bool)


def _body(stored: NDArray[Any], padding: NDArray[np.bool_]) -> tuple[NDArray[np.intp], ...]:
    """A sample of the positions that are neither padding nor in a flat band, such as collimation, along an edge."""
    step = max(min(stored.shape) // 100, 1)
    sample, keep = stored[::step, ::step].astype(np.float32), np.zeros_like(padding[::step, ::step])
    rows = columns = slice(None)
    for _ in range(2):
        rows = _varying(sample[:, columns].std(axis=1))
        columns = _varying(sample[rows].std(axis=0))
    keep[rows, columns] = True
    unpadded = keep & ~padding[::step, ::step]
    return tuple(index * step for index in np.nonzero(unpadded if unpadded.any() else keep))


def _varying(spread: Values) -> slice:
    lines = np.flatnonzero(spread >= 0.1 * np.median(spread) + 0.02 * spread.max())
    margin = 1 if len(lines) > 10 else 0  # the line at a band's edge is a blend of band and picture
    return slice(lines[0] + margin, lines[-1] + 1 - margin)


def _shows_detail(shown: Values) -> bool:
    """False for a window that misses the picture or flattens it, as one written for other values does."""
    low, high = np.percentile(shown, (2, 98))
    return bool(high - low > 0.15 and np.mean((shown > 0.004) & (shown < 0.996)) > 0.3)


def _own_range(values: Values, body: tuple[NDArray[np.intp], ...]) -> Values:
    low, high = (float(limit) for limit in np.percentile(values[body], (0.5, 99.5)))
    return np.clip((values - low) / max(high - low, 1e-6), 0, 1)
