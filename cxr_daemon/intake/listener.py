"""The DICOM port: who gets in, and the C-ECHO and C-STORE services."""

import ipaddress
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import structlog
from pydicom.dataset import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation

from cxr_daemon import logs, metrics
from cxr_daemon.config.base import ServerTls
from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError
from cxr_daemon.intake import contexts
from cxr_daemon.intake.incoming import Incoming, Transfers
from cxr_daemon.intake.receiver import Receipt, Sender, receive, refuse
from cxr_daemon.intake.waiting import REQUEST_TIMEOUT, WaitingConnections, open_stream
from cxr_daemon.protocols import associations, pynetdicom_patches
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

log = structlog.get_logger()

# Result, source and reason of A-ASSOCIATE-RJ (PS3.8 9.3.4), and the words for the log.
REJECTIONS = {
    "caller": ((1, 1, 3), "the calling AE title is not in allowed_callers"),
    "address": ((1, 1, 3), "the caller's address is not in caller_addresses"),
    "called": ((1, 1, 7), "the called AE title is not ours"),
    "busy": ((2, 3, 2), "max_associations is reached, or the daemon is stopping"),
}
_STORAGE_SERVICE = "1.2.840.10008.4.2"


class Listener:
    def __init__(
        self, database: Database, spool: Spool, config: Callable[[], Config], on_whole: Callable[[Path], None]
    ) -> None:
        """`on_whole` hears of each wanted file as it is synced, so that decoding need not wait for the disk."""
        self._on_whole = on_whole
        self._database, self._spool, self._config = database, spool, config
        self._waiting = WaitingConnections()
        self._admitted: dict[Association, Transfers] = {}
        self._lock = threading.Lock()
        self._stopping = False
        self._tls: ssl.SSLContext | None = None
        settings = config().listener
        entity = associations.application_entity(settings.ae_title, REQUEST_TIMEOUT)
        entity.maximum_associations = 1 << 30  # `_admit` counts, and counts only real callers
        entity.add_supported_context(associations.VERIFICATION)
        try:
            self._server = pynetdicom_patches.Server.listening(
                entity, (settings.host, settings.port), self._on_connection
            )
        except OSError as error:
            raise ConfigError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from error

    def use_tls(self, tls: ServerTls | None) -> None:
        self._tls = tls.context() if tls else None

    def run(self) -> None:
        self._server.serve_forever()

    def stop(self, timeout: float) -> None:
        """Let images that are on their way arrive, then end the associations."""
        self._stopping = True
        self._server.stop()
        deadline = time.monotonic() + timeout
        while self._admitted and time.monotonic() < deadline:
            for association, transfers in list(self._admitted.items()):
                if not transfers.busy and pynetdicom_patches.idle_seconds(association) > 0.5:
                    association.abort()
            time.sleep(0.02)

    def close(self) -> None:
        self._server.server_close()

    def _on_connection(self, connection: pynetdicom_patches.Connection) -> None:
        accepted, address = connection.request, connection.client_address[0]
        self._waiting.add(accepted)
        try:
            if stream := open_stream(accepted, self._tls):
                with stream:
                    association = connection.new_association(stream)
                    association.bind(evt.EVT_ACCEPTED, lambda _: self._waiting.discard(accepted))
                    self._serve(association)
        except ssl.SSLError as error:
            _log_refusal("tls", f"TLS failed: {error.reason}", address)
        except OSError:
            pass  # the peer has gone, or never said anything
        except Exception as error:  # noqa: BLE001 - socketserver would print its message, which may quote the peer
            _log_refusal("protocol", "the request cannot be negotiated", address, **logs.describe(error))
        finally:
            self._waiting.discard(accepted)
            accepted.close()

    def _serve(self, association: Association) -> None:
        transfers = Transfers(lambda meta: Incoming(self._spool, self._config().limits, meta, self._on_whole))
        caller = association.requestor

        def on_fault(reason: str) -> None:
            _log_refusal("protocol", reason, caller.address, caller=caller.ae_title)

        association.network_timeout = self._config().listener.idle_timeout_s
        association.network_timeout_response = "A-RELEASE"
        association.bind(evt.EVT_REQUESTED, self._on_request, [transfers])
        association.bind(evt.EVT_SOP_COMMON, _serve_unlisted_classes_as_storage)
        association.bind(evt.EVT_ACCEPTED, _log_refused_classes)
        association.bind(evt.EVT_C_STORE, self._on_store, [transfers])
        try:
            pynetdicom_patches.patch(association, association.network_timeout, on_fault, transfers.begin)
            association.run_reactor()
        finally:
            self._admitted.pop(association, None)
            transfers.abandon(caller.ae_title)

    def _on_request(self, event: evt.Event, transfers: Transfers) -> None:
        association = event.assoc
        request: Any = association.requestor.primitive
        if kind := self._admit(association, transfers, request.calling_ae_title, request.called_ae_title):
            codes, reason = REJECTIONS[kind]
            _log_refusal(kind, reason, association.requestor.address, caller=request.calling_ae_title)
            association.acse.send_reject(*codes)
            association.kill()
        else:  # until here only Verification is on offer, so an error above lets no image in
            association.acceptor.supported_contexts = contexts.accepted(request.presentation_context_definition_list)

    def _admit(self, association: Association, transfers: Transfers, caller: str, called: str) -> str | None:
        """Count the association in, or return the key in REJECTIONS that says why not."""
        config = self._config()
        if caller not in config.listener.allowed_callers:
            return "caller"
        networks = config.listener.caller_addresses.get(caller)
        address = ipaddress.ip_address(association.requestor.address)
        address = getattr(address, "ipv4_mapped", None) or address
        if networks is not None and not any(address in network for network in networks):
            return "address"
        if called != config.listener.ae_title:
            return "called"
        with self._lock:
            if self._stopping or len(self._admitted) >= config.limits.max_associations:
                return "busy"
            self._admitted[association] = transfers
        return None

    def _on_store(self, event: evt.Event, transfers: Transfers) -> Dataset:
        request: Any = event.request
        incoming, caller = request.DataSet, event.assoc.requestor.ae_title
        if not isinstance(incoming, Incoming):
            return _status(refuse("unreadable", "the request has no data set", caller))
        try:
            return _status(receive(self._database, self._config(), incoming, Sender(caller)))
        finally:
            transfers.finish(incoming)
            pynetdicom_patches.restart_idle_timer(event.assoc)


def _status(receipt: Receipt) -> Dataset:
    status = Dataset()
    status.Status = receipt.status
    if receipt.reason:
        status.ErrorComment = receipt.reason.encode("ascii", "replace").decode()[:64]
    return status


def _log_refusal(kind: str, reason: str, address: str, **fields: object) -> None:
    metrics.REFUSALS.labels(kind).inc()
    log.warning("association_refused", address=address, reason=reason, **fields)


def _log_refused_classes(event: evt.Event) -> None:
    caller: Any = event.assoc.requestor
    if reason := contexts.refusal(caller.requested_contexts, event.assoc.accepted_contexts):
        _log_refusal("syntax", reason, caller.address, caller=caller.ae_title)


def _serve_unlisted_classes_as_storage(event: evt.Event) -> dict[Any, SOPClassCommonExtendedNegotiation]:
    """Tell pynetdicom which service handles the classes that it does not know."""
    items = {}
    for context in event.assoc.acceptor.supported_contexts:
        if context.abstract_syntax and contexts.is_unlisted(context.abstract_syntax):
            item = items[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = context.abstract_syntax, _STORAGE_SERVICE
    return items
