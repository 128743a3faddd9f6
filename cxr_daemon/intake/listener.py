"""The DICOM port: who gets in, and the C-ECHO and C-STORE services."""

import contextlib
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import structlog
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from cxr_daemon import dicom_transport, metrics
from cxr_daemon.config.base import ServerTls
from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError
from cxr_daemon.intake import contexts
from cxr_daemon.intake.connection import GREETING_TIMEOUT, Lobby, Spooler, greet
from cxr_daemon.intake.incoming import Incoming
from cxr_daemon.intake.receiver import receive, refuse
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


class _Server(ThreadedAssociationServer):
    request_queue_size = 128
    daemon_threads = True

    def service_actions(self) -> None:
        """pynetdicom runs a full garbage collection here, which would stall the images in work."""


class Listener:
    def __init__(
        self, database: Database, spool: Spool, config: Callable[[], Config], on_whole: Callable[[Path], None]
    ) -> None:
        """`on_whole` hears of each wanted file as it is synced, so that decoding need not wait for the disk."""
        self._on_whole = on_whole
        self._database, self._spool, self._config = database, spool, config
        self._admitted: dict[Association, Spooler] = {}
        self._lock, self._lobby = threading.Lock(), Lobby()
        self._stopping = False
        self._tls: ssl.SSLContext | None = None
        settings = config().listener
        entity = dicom_transport.application_entity(settings.ae_title, GREETING_TIMEOUT)
        entity.maximum_associations = 1 << 30  # `_admit` counts, and counts only real callers
        try:
            self._server = entity.make_server(
                (settings.host, settings.port),
                contexts=[build_context(dicom_transport.VERIFICATION, list(contexts.LOSSLESS[:1]))],
                server_class=_Server,
                request_handler=self._handler_class(),
            )
        except OSError as error:
            raise ConfigError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from error
        entity._servers.append(self._server)

    def use_tls(self, tls: ServerTls | None) -> None:
        self._tls = tls.context() if tls else None

    def run(self) -> None:
        self._server.serve_forever()

    def stop(self, timeout: float) -> None:
        """Let images that are on their way arrive, then end the associations."""
        self._stopping = True
        with contextlib.suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]
        self._server.shutdown()
        deadline = time.monotonic() + timeout
        while self._admitted and time.monotonic() < deadline:
            for association, spooler in list(self._admitted.items()):
                if (
                    not spooler.busy
                    and association.dul._idle_timer.remaining < (association.network_timeout or 0) - 0.5
                ):
                    association.abort()
            time.sleep(0.02)

    def close(self) -> None:
        self._server.server_close()

    def _handler_class(self) -> type[RequestHandler]:
        listener = self

        class Handler(RequestHandler):
            def handle(self) -> None:
                with self.request as accepted, listener._lobby.holding(accepted) as leave_lobby:
                    if connection := greet(accepted, listener._tls, self.client_address[0]):
                        with connection as self.request:
                            association = self._create_association()
                            association.bind(evt.EVT_ACCEPTED, lambda _: leave_lobby())
                            listener._serve(association)

        return Handler

    def _serve(self, association: Association) -> None:
        spooler = Spooler(association, lambda meta: Incoming(self._spool, self._config().limits, meta, self._on_whole))
        association.network_timeout = self._config().listener.idle_timeout_s
        association.network_timeout_response = "A-RELEASE"
        association.bind(evt.EVT_REQUESTED, self._on_request, [spooler])
        association.bind(evt.EVT_SOP_COMMON, _as_storage)
        association.bind(evt.EVT_C_STORE, self._on_store, [spooler])
        association.dul.daemon = True
        try:
            dicom_transport.tune(association, association.network_timeout)
            association.run_reactor()
        except OSError:
            pass  # the peer has gone already
        finally:
            self._admitted.pop(association, None)
            spooler.close()

    def _on_request(self, event: evt.Event, spooler: Spooler) -> None:
        association = event.assoc
        request: Any = association.requestor.primitive
        address = association.requestor.address
        if kind := self._admit(association, spooler, request.calling_ae_title.strip(), request.called_ae_title.strip()):
            codes, reason = REJECTIONS[kind]
            metrics.REFUSALS.labels(kind).inc()
            log.warning("association_refused", caller=request.calling_ae_title, address=address, reason=reason)
            association.acse.send_reject(*codes)
            association.kill()
        else:  # until here only Verification is on offer, so an error above lets no image in
            association.acceptor.supported_contexts = contexts.accepted(request.presentation_context_definition_list)

    def _admit(self, association: Association, spooler: Spooler, caller: str, called: str) -> str | None:
        config = self._config()
        if caller not in config.listener.allowed_callers:
            return "caller"
        networks = config.listener.caller_addresses.get(caller)
        address = ipaddress.ip_address(association.requestor.address)
        if networks is not None and not any(
            (getattr(address, "ipv4_mapped", None) or address) in net for net in networks
        ):
            return "address"
        if called != config.listener.ae_title:
            return "called"
        with self._lock:
            if self._stopping or len(self._admitted) >= config.limits.max_associations:
                return "busy"
            self._admitted[association] = spooler
        return None

    def _on_store(self, event: evt.Event, spooler: Spooler) -> Any:
        request: Any = event.request
        incoming, caller = request.DataSet, event.assoc.requestor.ae_title.strip()
        if not isinstance(incoming, Incoming):
            return refuse("unreadable", "the request has no data set", caller)
        try:
            uids = str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID)
            return receive(self._database, self._config(), incoming, caller, uids)
        finally:
            spooler.finish(incoming)
            event.assoc.dul._idle_timer.restart()


def _as_storage(event: evt.Event) -> dict[Any, SOPClassCommonExtendedNegotiation]:
    """Tell pynetdicom which service handles the classes that it does not know."""
    items = {}
    for context in event.assoc.acceptor.supported_contexts:
        if context.abstract_syntax and contexts.is_unlisted(context.abstract_syntax):
            item = items[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = context.abstract_syntax, "1.2.840.10008.4.2"
    return items
