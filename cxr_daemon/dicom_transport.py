"""pynetdicom, tuned: what the listener and the sender share.

As it comes, it reads 4 KiB at a time, and two threads for each association poll every millisecond.
"""

import contextlib
import logging
import queue
import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE, _config
from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket

from cxr_daemon import __version__
from cxr_daemon.tcp import acknowledge_at_once

IMPLEMENTATION_UID = "2.25.141735628174650139587264510937462815093"
VERIFICATION = UID("1.2.840.10008.1.1")
MAX_PDU = 1 << 20
_TICK = 0.25

_config.LOG_HANDLER_LEVEL = "none"
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)


def application_entity(title: str, timeout: float) -> AE:
    entity = AE(title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = f"CXRD_{__version__}"
    entity.maximum_pdu_size = MAX_PDU
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = entity.connection_timeout = timeout
    return entity


def tune(association: Association, timeout: float) -> None:
    """Call once the association's socket is connected."""
    transport = association.dul.socket
    assert transport and transport.socket
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport.socket.settimeout(timeout)
    transport.__class__ = _Transport
    assert isinstance(transport, _Transport)
    transport.attach(association)


def _on_put(watched: "queue.Queue[Any]", callback: Callable[[], object]) -> None:
    put = watched.put

    def put_and_call(*args: Any, **kwargs: Any) -> None:
        put(*args, **kwargs)
        callback()

    watched.put = put_and_call  # type: ignore[method-assign]


class _Transport(AssociationSocket):
    """Both of an association's threads sleep until there is something for them to do."""

    def attach(self, association: Association) -> None:
        self._alarm, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._news = threading.Event()
        association.dul._run_loop_delay = 0.0001
        _on_put(association.dul.to_provider_queue, self._wake_provider)
        _on_put(association.dul.to_user_queue, self._news.set)
        _on_put(association.dimse.msg_queue, self._news.set)
        if association.is_acceptor:
            self._take_message = association.dimse.get_msg
            association.dimse.get_msg = self._next_message  # type: ignore[method-assign]

    @property
    def ready(self) -> bool:
        connection = self.socket
        if connection is None:
            return False
        if isinstance(connection, ssl.SSLSocket) and connection.pending():
            return True
        busy = (
            self.event_queue.qsize()
            or self.provider_queue.qsize()
            or self.assoc.dul.state_machine.current_state in ("Sta1", "Sta13")
        )
        try:
            acknowledge_at_once(connection)
            readable = select.select([connection, self._alarm], [], [], 0 if busy else _TICK)[0]
            if self._alarm in readable:
                self._alarm.recv(4096)
        except (OSError, ValueError):
            self.event_queue.put("Evt17")
            return False
        return connection in readable

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > 4 * MAX_PDU or self.socket is None:
            raise ConnectionAbortedError("the PDU is far larger than was agreed")
        buffer, filled = bytearray(nr_bytes), 0
        with memoryview(buffer) as view:
            while filled < nr_bytes and (count := self.socket.recv_into(view[filled:])):
                filled += count
                if filled < nr_bytes:
                    acknowledge_at_once(self.socket)
        del buffer[filled:]
        return buffer

    def __del__(self) -> None:
        for end in (self._alarm, self._button, self.socket):
            if end:
                end.close()

    def _wake_provider(self) -> None:
        with contextlib.suppress(OSError):
            self._button.send(b".")

    def _next_message(self, block: bool = False) -> Any:
        if not (self.assoc.dimse.msg_queue.qsize() or self.assoc.dul.to_user_queue.qsize()):
            self._news.wait(_TICK)
        self._news.clear()
        return self._take_message(block)
