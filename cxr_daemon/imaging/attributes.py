"""Reads numbers from a header, however its device wrote them."""

import math

from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

_MAX_VALUES = 1000


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return an attribute's values, or none if any is not a finite number. A decimal comma is understood."""
    try:
        values = dataset.get(keyword)
        if not isinstance(values, MultiValue | list):
            values = [values]
        found = [float(str(value).replace(",", ".")) for value in values[:_MAX_VALUES] if value != ""]
    except ValueError:
        return []
    if all(map(math.isfinite, found)):
        return found
    return []


def number(dataset: Dataset, keyword: str) -> float | None:
    """Return an attribute's first value, if it has one."""
    return next(iter(numbers(dataset, keyword)), None)
