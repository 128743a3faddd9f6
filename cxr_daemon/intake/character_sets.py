"""Chooses how a header's text is decoded, and mends pydicom's tables of character sets."""

import codecs
from collections.abc import MutableSequence

from pydicom import charset
from pydicom.dataset import Dataset

_LATIN_9 = "iso8859_15"

# pydicom 3.0 lacks Latin-9, and leaves the escape sequence of ISO 2022 IR 58 in the text.
charset.python_encoding |= {"ISO_IR 203": _LATIN_9, "ISO 2022 IR 203": _LATIN_9, "ISO 2022 58": "iso_ir_58"}
charset.CODES_TO_ENCODINGS[b"\x1b-b"] = _LATIN_9
charset.ENCODINGS_TO_CODES[_LATIN_9] = b"\x1b-b"
charset.handled_encodings = ("iso2022_jp", "iso2022_jp_2")  # type: ignore[assignment]


def choose_encodings(dataset: Dataset, real_character_set: str | None) -> bool:
    """Set how the texts of a data set that has just been read are decoded.

    Returns whether a character set beyond ASCII is known. Without one, other bytes are read as Latin-1.
    """
    if real_character_set:
        encodings = [charset.python_encoding.get(real_character_set) or codecs.lookup(real_character_set).name]
    else:
        encodings = _as_list(dataset.original_character_set)
    if encodings[0] == charset.default_encoding and len(encodings) > 1:
        # Many devices leave out the escape sequence that calls up their one further set.
        if encodings[1] in charset.handled_encodings:
            encodings[0] = "ascii"
        else:
            encodings[0] = encodings[1]
    _set_encodings(dataset, encodings)
    return encodings[0] != charset.default_encoding


def inherit_encodings(item: Dataset, parent: Dataset) -> None:
    """Decode a sequence's item as its parent, unless it declares a character set of its own."""
    if "SpecificCharacterSet" not in item:
        _set_encodings(item, _as_list(parent.original_character_set))


def _set_encodings(dataset: Dataset, encodings: list[str]) -> None:
    is_implicit, is_little_endian = dataset.original_encoding
    dataset.set_original_encoding(is_implicit, is_little_endian, encodings)


def _as_list(encodings: str | MutableSequence[str]) -> list[str]:
    if isinstance(encodings, str):
        return [encodings or charset.default_encoding]
    return list(encodings)
