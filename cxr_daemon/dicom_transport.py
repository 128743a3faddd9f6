"""pynetdicom, tuned: what the listener and the sender share.

As it comes, it reads 4 KiB at a time, and two threads for each association poll every millisecond.
"""

import contextlib
import functools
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
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.transport import AssociationSocket

from cxr_daemon import __version__
from cxr_daemon.tcp import acknowledge_at_once

IMPLEMENTATION_UID = "2.25.141735628174650139587264510937462815093"
VERIFICATION = UID("1.2.840.10008.1.1")
MAX_PDU = 1 << 20
_TICK = 0.25
_ASSOCIATE_REQUEST, _P_DATA = 1, 4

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


def _is_request(data: bytearray) -> bool:
    return data[0] == _ASSOCIATE_REQUEST and len(data) < 1 << 16


@functools.lru_cache(32)
def _request(data: bytes) -> tuple[A_ASSOCIATE_RQ, str]:
    """A sender proposes the same hundred contexts each time, and decoding them takes several milliseconds."""
    request = A_ASSOCIATE_RQ()
    request.decode(data)
    request.to_primitive = functools.cache(request.to_primitive)  # type: ignore[method-assign]
    return request, "Evt6"


class _Transport(AssociationSocket):
    """Both of an association's threads sleep until there is something for them to do."""

    def attach(self, association: Association) -> None:
        self._alarm, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._news = threading.Event()
        self._unread, self._buffer = b"", memoryview(b"")
        self._read_pdu = association.dul._read_pdu_data
        association.dul._read_pdu_data = self._read_pdus  # type: ignore[method-assign]
        association.dul._run_loop_delay = 0.0001
        _on_put(association.dul.to_provider_queue, self._wake_provider)
        _on_put(association.dul.to_user_queue, self._news.set)
        _on_put(association.dimse.msg_queue, self._news.set)
        if association.is_acceptor:
            decode = association.dul._decode_pdu
            association.dul._decode_pdu = lambda data: _request(bytes(data)) if _is_request(data) else decode(data)  # type: ignore[method-assign,assignment]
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
        if nr_bytes > 4 * MAX_PDU:
            raise ConnectionAbortedError("the PDU is far larger than was agreed")
        buffer, early, self._unread = bytearray(nr_bytes), self._unread[:nr_bytes], self._unread[nr_bytes:]
        buffer[: len(early)] = early
        with memoryview(buffer) as view:
            filled = len(early) + self._fill(view[len(early) :])
        del buffer[filled:]
        return buffer

    def _fill(self, view: memoryview) -> int:
        """Returns less than the view's length only if the peer has closed."""
        filled = 0
        while filled < len(view) and self.socket and (count := self.socket.recv_into(view[filled:])):
            filled += count
            if filled < len(view):
                acknowledge_at_once(self.socket)
        return filled

    def _read_pdus(self) -> None:
        """Take the middle fragments of a data set straight to its buffer; pynetdicom would copy each five times."""
        try:
            while self._is_amid_data() and self._read_fragment():
                self.assoc.dul._idle_timer.restart()
                if not self.ready:
                    return
        except OSError:
            self.event_queue.put("Evt17")  # the connection is closed
        else:
            self._read_pdu()

    def _is_amid_data(self) -> bool:
        message, settled = self.assoc.dimse.message, not self.event_queue.qsize() and not self.provider_queue.qsize()
        return bool(settled and self.assoc.is_established and message and getattr(message.data_set, "size", 0))

    def _read_fragment(self) -> bool:
        """False, with the bytes left for pynetdicom, unless the PDU is one data fragment that is not the last."""
        start = self.recv(6)
        if len(start) == 6 and start[0] == _P_DATA and 6 < (length := int.from_bytes(start[2:])) <= MAX_PDU:
            start += self.recv(6)
            if len(start) == 12 and int.from_bytes(start[6:10]) == length - 4 and start[11] == 0:
                if len(self._buffer) < length:
                    self._buffer = memoryview(bytearray(length))
                if self._fill(fragment := self._buffer[: length - 6]) < len(fragment):
                    raise ConnectionResetError
                self.assoc.dimse.message.data_set.write(fragment)  # type: ignore[union-attr]
                return True
        self._unread = bytes(start)
        return False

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
