"""What it means when an image arrives under a SOP Instance UID that is already known."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from cxr_daemon.domain.orders import Image, severity
from cxr_daemon.domain.pictures import alike
from cxr_daemon.domain.records import Withdrawal


class Meaning(Enum):
    NEW = auto()
    """No stored image shows this picture."""
    RESEND = auto()
    """The picture is stored in this study already."""
    CORRECTION = auto()
    """The picture is stored in another study, and moves to this one."""
    DISPUTE = auto()
    """A correction took the picture from this order, and now it is back. No rule can say which copy is right."""


@dataclass(frozen=True)
class Recognition:
    meaning: Meaning
    original: Image | None = None
    """The stored image that the arrival repeats, corrects or disputes."""
    outdated: tuple[Image, ...] = ()
    """Further copies in other studies, which are to be withdrawn."""


def possible_copies(arrival: Image, same_uid: Sequence[Image]) -> list[Image]:
    """Leave out the images that surely show another picture: some devices use one UID for several.

    If only one of two files could be decoded, their common UID is all that there is to go by.
    """
    return [image for image in same_uid if not (image.sketch and arrival.sketch) or alike(image.sketch, arrival.sketch)]


def recognise(
    arrival: Image, copies: Sequence[Image], order_studies: Collection[int], left_studies: Collection[int]
) -> Recognition:
    """Decide what an arrival means, given its possible copies.

    `order_studies` are the studies of the arrival's order, and `left_studies` those that the copies have left.
    """
    # A result is carried over only if both files gave a picture, or neither did.
    same = [image for image in copies if bool(image.sketch) == bool(arrival.sketch)]
    same.sort(key=lambda image: (not image.withdrawn, severity(image.outcome), image.id), reverse=True)
    standing = [image for image in copies if not image.withdrawn]

    def with_outdated(meaning: Meaning, original: Image | None) -> Recognition:
        elsewhere = (image for image in standing if image is not original and image.study_id != arrival.study_id)
        return Recognition(meaning, original, tuple(elsewhere))

    for image in same:
        if image.study_id == arrival.study_id and not image.withdrawn:
            return with_outdated(Meaning.RESEND, image)
    if not any(image.study_id in order_studies for image in standing):
        for image in same:
            if image.study_id in order_studies and image.withdrawal != Withdrawal.CORRECTED:
                return Recognition(Meaning.RESEND, image)  # What a person or a rejection note withdrew stays so.
        left = {*left_studies, *(image.study_id for image in copies if image.withdrawal == Withdrawal.CORRECTED)}
        if not left.isdisjoint(order_studies):
            return Recognition(Meaning.DISPUTE, next(iter(standing), None))
    if same:
        return with_outdated(Meaning.CORRECTION, same[0])
    return with_outdated(Meaning.NEW, None)
