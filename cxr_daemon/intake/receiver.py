"""Decides what becomes of a received object, and what its sender is told. Every way in ends here."""

from dataclasses import dataclass, field

import structlog
from pydicom.dataset import Dataset

from cxr_daemon import logs, metrics
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.records import Header
from cxr_daemon.errors import StoreError, UnusableImage
from cxr_daemon.imaging.dicomfile import read_header
from cxr_daemon.intake.admission import admit, list_as_ignored
from cxr_daemon.intake.eligibility import RADIOGRAPHS, screen
from cxr_daemon.intake.header import doubtful_fields, header_of
from cxr_daemon.intake.incoming import Incoming
from cxr_daemon.intake.rejection_notes import apply_rejection_note
from cxr_daemon.store.database import Database

log = structlog.get_logger()

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
REFUSALS = {
    "disk": OUT_OF_RESOURCES,
    "database": OUT_OF_RESOURCES,
    "internal": OUT_OF_RESOURCES,
    "unreadable": 0xC000,
    "too_large": 0xC001,
    "other_study": 0xC002,
}


@dataclass(frozen=True)
class Sender:
    """Who sends an object, and why."""

    caller: str
    purpose: Purpose = Purpose.LIVE
    study_uid: str | None = None
    """The study to which a STOW-RS request limits its objects."""


@dataclass(frozen=True)
class Receipt:
    """The answer to a sender. Success means that the object and its row are on disk."""

    status: int = SUCCESS
    reason: str = ""
    header: Header = field(default_factory=Header)

    @property
    def is_worth_a_retry(self) -> bool:
        return self.status == OUT_OF_RESOURCES


def receive(database: Database, config: Config, incoming: Incoming, sender: Sender) -> Receipt:
    """Queue an object that has arrived in full, list it as ignored, or refuse it."""
    header = Header()
    try:
        if incoming.trouble:
            return refuse("disk", incoming.trouble, sender.caller)
        dataset = _read(incoming)
        header = header_of(dataset, *incoming.uids, config.listener.caller_character_sets.get(sender.caller))
        if not header.sop_instance_uid:
            return refuse("unreadable", "the object has no SOP Instance UID", sender.caller)
        if sender.study_uid not in (None, header.study_uid):
            return refuse("other_study", "the object is not of the study that the URL names", sender.caller, header)
        if incoming.too_large and not screen(header, config.eligibility):
            reason = f"the object is over the limit of {config.limits.max_object_mb} MB"
            return refuse("too_large", reason, sender.caller, header)
        if note := apply_rejection_note(database, config, dataset):
            list_as_ignored(database, header, sender.caller, note, sender.purpose)
            return Receipt(header=header)
        image = admit(database, config, header, sender.caller, incoming.make_durable, incoming.keep, sender.purpose)
        if image:
            log.info("image_received", image=image, caller=sender.caller, bytes=incoming.size)
            _warn_of_doubtful_text(image, sender.caller, doubtful_fields(header, dataset))
    except UnusableImage as error:
        if error.code == "too_large":
            return refuse("too_large", error.reason, sender.caller)
        return refuse("unreadable", "the data set has no readable header", sender.caller)
    except OSError as error:
        return refuse("disk", f"cannot write the image: {error.strerror}", sender.caller, header)
    except StoreError as error:
        return refuse("database", str(error), sender.caller, header)
    except Exception as error:  # noqa: BLE001 - pynetdicom would answer C211, which senders do not retry
        log.error("intake_failed", **logs.describe(error))
        return refuse("internal", "internal error; see the log", sender.caller, header)
    return Receipt(header=header)


def refuse(kind: str, reason: str, caller: str, header: Header | None = None) -> Receipt:
    metrics.REFUSALS.labels(kind).inc()
    log.warning("image_refused", caller=caller, status=f"{REFUSALS[kind]:04X}", reason=reason)
    return Receipt(REFUSALS[kind], reason, header or Header())


def _read(incoming: Incoming) -> Dataset:
    try:
        return read_header(incoming.rewound())[0]
    except UnusableImage:
        if incoming.uids[0] in ("", *RADIOGRAPHS):
            raise
        return Dataset()  # only its start was kept, and it is ignored in any case


def _warn_of_doubtful_text(image_id: int, caller: str, fields: list[str]) -> None:
    if fields:
        metrics.DOUBTFUL_TEXT.labels(caller).inc()
        advice = "the character set is not declared, or not the real one; set listener.caller_character_sets"
        log.warning("text_undecodable", image=image_id, caller=caller, fields=fields, reason=advice)
