"""One TCP connection to the listener, from its first byte until it closes."""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import structlog
from pydicom.dataset import FileMetaDataset
from pydicom.uid import UID
from pynetdicom.association import Association
from pynetdicom.dsutils import create_file_meta

from cxr_daemon import metrics
from cxr_daemon.intake.incoming import Incoming

log = structlog.get_logger()

GREETING_TIMEOUT = 10
MAX_WAITING = 100
_MAX_COMMAND = 1 << 16
_C_STORE_REQUEST = 1


class Lobby:
    """Connections that have not yet been admitted. When it is full, the one that has waited longest is dropped."""

    def __init__(self) -> None:
        self._waiting: dict[socket.socket, None] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def holding(self, connection: socket.socket) -> Iterator[Callable[[], None]]:
        """Yields the function that takes the connection out early."""
        with self._lock:
            self._waiting[connection] = None
            if len(self._waiting) > MAX_WAITING:
                del self._waiting[oldest := next(iter(self._waiting))]
                with contextlib.suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        try:
            yield lambda: self._leave(connection)
        finally:
            self._leave(connection)

    def _leave(self, connection: socket.socket) -> None:
        with self._lock:
            self._waiting.pop(connection, None)


def greet(connection: socket.socket, tls: ssl.SSLContext | None, address: str) -> socket.socket | None:
    """A second handle on the connection, secured, once it has said something. A bare health check gets none."""
    connection.settimeout(GREETING_TIMEOUT)
    try:
        if connection.recv(1, socket.MSG_PEEK):
            return tls.wrap_socket(connection.dup(), server_side=True) if tls else connection.dup()
    except ssl.SSLError as error:
        metrics.REFUSALS.labels("tls").inc()
        log.warning("association_refused", address=address, reason=f"TLS failed: {error.reason}")
    except OSError:
        pass
    return None


class Spooler:
    """Diverts the data sets of an association's C-STORE requests from memory to the spool."""

    def __init__(self, association: Association, open_incoming: Callable[[FileMetaDataset], Incoming]) -> None:
        self._association, self._open_incoming = association, open_incoming
        self._open: dict[Incoming, float] = {}
        self._receive = association.dimse.receive_primitive
        association.dimse.receive_primitive = self._receive_primitive  # type: ignore[method-assign]

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def finish(self, incoming: Incoming) -> None:
        incoming.finish()
        metrics.STAGE.labels("receive").observe(time.perf_counter() - self._open.pop(incoming))

    def close(self) -> None:
        for incoming in list(self._open):
            incoming.finish()
            log.warning("image_cut_short", caller=self._association.requestor.ae_title, bytes=incoming.size)

    def _receive_primitive(self, primitive: Any) -> None:
        for value in primitive.presentation_data_value_list[:]:
            if not self._prepare(is_command=bool(value[1][0] & 1)):
                self._association.dul.event_queue.put("Evt19")  # an invalid PDU: abort
                return
            primitive.presentation_data_value_list[:] = [value]
            self._receive(primitive)

    def _prepare(self, is_command: bool) -> bool:
        """Make ready for one more fragment. False if it has no place here."""
        message = self._association.dimse.message
        if is_command:
            return message is None or message.encoded_command_set.tell() < _MAX_COMMAND
        if message is None or isinstance(message.data_set, Incoming):
            return message is not None
        command, context = message.command_set, self._association._accepted_cx.get(message.context_id or 0)
        if context is None or command.get("CommandField") != _C_STORE_REQUEST or len(self._open) > 8:
            return False
        meta = create_file_meta(
            sop_class_uid=UID(command.get("AffectedSOPClassUID") or "0"),
            sop_instance_uid=UID(command.get("AffectedSOPInstanceUID") or "0"),
            transfer_syntax=context.transfer_syntax[0],
        )
        message.data_set = incoming = self._open_incoming(meta)
        self._open[incoming] = time.perf_counter()
        return True
