"""The presentation contexts that we accept."""

import functools
from collections.abc import Iterable

from pydicom import uid
from pynetdicom import build_context
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from cxr_daemon.intake.eligibility import RADIOGRAPHS
from cxr_daemon.protocols.associations import VERIFICATION

LOSSLESS = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)
LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)


def accepted(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Return our side of a negotiation, made from the caller's.

    Lossless syntaxes come first, in the caller's order, so it need not transcode and is never asked to lose
    detail. Classes that we only ignore are taken in any syntax, so that a PACS can route whole studies.
    """
    return _accepted(tuple((context.abstract_syntax, tuple(context.transfer_syntax)) for context in proposed))


def refusal(proposed: list[PresentationContext], agreed: list[PresentationContext]) -> str | None:
    """Say why a caller cannot send what it came to send. Contexts that it can do without are no refusal."""
    classes = {context.abstract_syntax for context in agreed}
    for context in proposed:
        if context.abstract_syntax in RADIOGRAPHS and context.abstract_syntax not in classes:
            syntaxes = ", ".join(context.transfer_syntax[:4])
            return f"{context.abstract_syntax.name} is offered only in unsupported transfer syntaxes: {syntaxes}"
    if not agreed:
        return "no presentation context is for storage or verification in a supported transfer syntax"
    return None


@functools.lru_cache(32)
def _accepted(proposed: tuple[tuple[uid.UID | None, tuple[uid.UID, ...]], ...]) -> list[PresentationContext]:
    offers: dict[uid.UID, list[uid.UID]] = {}
    for sop_class, syntaxes in proposed:
        if sop_class and (sop_class == VERIFICATION or is_storage(sop_class)):
            offers.setdefault(sop_class, []).extend(syntax for syntax in syntaxes if _is_usable(sop_class, syntax))
    ours = []
    for sop_class, usable in offers.items():
        lossless_first = sorted(dict.fromkeys(usable), key=lambda syntax: syntax not in LOSSLESS)
        # With no usable syntax the class is still listed, so that the caller learns that the syntax is at fault.
        ours.append(build_context(sop_class, list(lossless_first or LOSSLESS[:1])))
    return ours


def is_storage(sop_class: uid.UID) -> bool:
    return is_unlisted(sop_class) or uid_to_service_class(sop_class) is StorageServiceClass


@functools.lru_cache(512)
def is_unlisted(sop_class: uid.UID) -> bool:
    """Tell whether pynetdicom has no service for a storage class, because it is private, retired or new."""
    stored = sop_class.is_private or sop_class.startswith("1.2.840.10008.5.1.4.1.1.")
    return stored and uid_to_service_class(sop_class) is not StorageServiceClass


def _is_usable(sop_class: uid.UID, syntax: uid.UID) -> bool:
    if sop_class in RADIOGRAPHS:
        return syntax in LOSSLESS or syntax in LOSSY
    return not syntax.is_private
