"""What becomes of a received object, and the status that its sender gets."""

import structlog
from pydicom.dataset import Dataset

from cxr_daemon import logs, metrics
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.records import Header
from cxr_daemon.errors import StoreError, UnusableImage
from cxr_daemon.imaging.dicomfile import read_header
from cxr_daemon.intake.admission import admit
from cxr_daemon.intake.eligibility import RADIOGRAPHS, screen
from cxr_daemon.intake.header import header_of
from cxr_daemon.intake.incoming import Incoming
from cxr_daemon.store.database import Database

log = structlog.get_logger()

SUCCESS = 0x0000
REFUSALS = {"disk": 0xA700, "database": 0xA700, "internal": 0xA700, "unreadable": 0xC000, "too_large": 0xC001}


def receive(
    database: Database, config: Config, incoming: Incoming, caller: str, uids: tuple[str, str]
) -> int | Dataset:
    """Answers success only when the object and its row are on disk. `uids` are the request's class and instance."""
    try:
        if incoming.trouble:
            return refuse("disk", incoming.trouble, caller)
        header = _header(incoming, uids)
        if incoming.too_large and not screen(header, config.eligibility):
            return refuse("too_large", f"the object is over the limit of {config.limits.max_object_mb} MB", caller)
        if image := admit(database, config, header, caller, incoming.make_durable, incoming.keep):
            log.info("image_received", image=image, caller=caller, bytes=incoming.size)
    except UnusableImage as error:
        if error.code == "too_large":
            return refuse("too_large", error.reason, caller)
        return refuse("unreadable", "the data set has no readable header", caller)
    except OSError as error:
        return refuse("disk", f"cannot write the image: {error.strerror}", caller)
    except StoreError as error:
        return refuse("database", str(error), caller)
    except Exception as error:  # noqa: BLE001 - pynetdicom would answer C211, which senders do not retry
        log.error("intake_failed", **logs.describe(error))
        return refuse("internal", "internal error; see the log", caller)
    return SUCCESS


def refuse(kind: str, reason: str, caller: str) -> Dataset:
    metrics.REFUSALS.labels(kind).inc()
    log.warning("image_refused", caller=caller, status=f"{REFUSALS[kind]:04X}", reason=reason)
    status = Dataset()
    status.Status, status.ErrorComment = REFUSALS[kind], reason.encode("ascii", "replace").decode()[:64]
    return status


def _header(incoming: Incoming, uids: tuple[str, str]) -> Header:
    try:
        return header_of(read_header(incoming.rewound())[0], *uids)
    except UnusableImage:
        if uids[0] in RADIOGRAPHS:
            raise
        return header_of(Dataset(), *uids)  # only its start was kept, and it is ignored in any case
