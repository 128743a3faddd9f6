"""What the codecs share: a decoded frame, and the check of a stream's size against the header."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from cxr_daemon.errors import UnusableImage

Shape = tuple[int, int]


@dataclass(frozen=True)
class Frame:
    """An image's values. Their type says whether they are signed."""

    values: NDArray[Any]
    precision: int | None = None
    """The bits for each value according to the compressed stream, which need not agree with the header."""


def require_size(found: Shape, components: int, declared: Shape) -> None:
    """Call this before decoding, as only the header's size has been held against the limits."""
    if sorted(found) != sorted(declared) or components not in (1, 3):
        raise UnusableImage(
            "undecodable",
            f"the compressed picture is {found[1]} x {found[0]} x {components}, "
            f"but the header says {declared[1]} x {declared[0]}",
        )


def cut_short() -> UnusableImage:
    return UnusableImage("truncated", "the compressed pixel data is cut short, or a part of it is missing")


def damaged() -> UnusableImage:
    return UnusableImage("undecodable", "a part of the compressed pixel data is damaged")
