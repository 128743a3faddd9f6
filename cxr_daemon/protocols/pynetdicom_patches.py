"""Every change that we make to pynetdicom 3.0, and every use of its private parts.

Apart from two caches, each patch is a function that changes one association.
tests/integration/test_pynetdicom_patches.py holds what they promise, and `python -m benchmarks patches` measures those
that are here for speed.
"""

import contextlib
import functools
import io
import logging
import queue
import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterable
from typing import Any

from pydicom.dataset import FileMetaDataset
from pydicom.uid import UID
from pynetdicom import AE, _config, acse, evt
from pynetdicom.association import Association
from pynetdicom.dsutils import create_file_meta
from pynetdicom.fsm import TRANSITION_TABLE, InvalidEventError
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.presentation import negotiate_as_acceptor
from pynetdicom.transport import AssociationSocket, RequestHandler, ThreadedAssociationServer

from cxr_daemon.protocols.association_pdus import ASSOCIATE_ACCEPT, ASSOCIATE_REQUEST, normalised
from cxr_daemon.protocols.tcp import acknowledge_at_once

MAX_PDU = 1 << 20

_MAX_COMMAND = 1 << 16
_MAX_IDENTIFIER = 1 << 20
_MAX_UNANSWERED = 8
_LONGEST_SLEEP = 0.25
_P_DATA = 4
_C_STORE_REQUEST = 1

# The names of PS3.8 9.2 for the events, states and actions of an association's state machine.
_REQUEST_RECEIVED, _ACCEPT_RECEIVED, _OWN_ABORT, _CLOSED, _INVALID_PDU = "Evt6", "Evt3", "Evt15", "Evt17", "Evt19"
_ENDING_STATES = ("Sta1", "Sta13")
_ABORT_ACTIONS = ("AA-1", "AA-8")

_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_RESPONSE_IDENTIFIERS = False
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)

OnFault = Callable[[str], None]


class DataSetSink(io.BytesIO):
    """Takes a C-STORE request's data set through `write`. pynetdicom accepts only a BytesIO in this place."""


OpenSink = Callable[[FileMetaDataset], DataSetSink]


def patch(
    association: Association, timeout: float, on_fault: OnFault = lambda _: None, open_sink: OpenSink | None = None
) -> None:
    """Apply all patches to an association whose socket has just connected.

    `on_fault` hears why we abort the association. Without `open_sink`, C-STORE data sets gather in memory.
    """
    transport = _PatchedSocket.take_over(association, timeout, on_fault)
    accept_loose_association_pdus(association, transport)
    report_aborts(association, transport)
    route_data_sets(association, transport, open_sink)
    if association.is_requestor:
        keep_responses_for_their_caller(association, is_retrieving=open_sink is not None)
    for speed_patch in SPEED_PATCHES:
        speed_patch(association, transport)


def idle_seconds(association: Association) -> float:
    """Tell how long ago the peer last sent a byte, or `restart_idle_timer` was called."""
    timer = association.dul._idle_timer
    return (timer.timeout or 0) - timer.remaining


def restart_idle_timer(association: Association) -> None:
    association.dul._idle_timer.restart()


class Server(ThreadedAssociationServer):
    """A server that stops at once, and does not stall the process with garbage collections."""

    request_queue_size = 128
    daemon_threads = True
    on_connection: Callable[["Connection"], None]

    @classmethod
    def bound(cls, entity: AE, address: tuple[str, int], **options: Any) -> "Server":
        """Take the port. The options are those of `AE.make_server`."""
        server = entity.make_server(address, server_class=cls, **options)
        assert isinstance(server, cls)
        entity._servers.append(server)  # `shutdown` expects to find it there
        return server

    @classmethod
    def listening(cls, entity: AE, address: tuple[str, int], on_connection: Callable[["Connection"], None]) -> "Server":
        """Take the port, to hand each connection to a function before any association is made for it."""
        server = cls.bound(entity, address, request_handler=Connection)
        server.on_connection = on_connection
        return server

    def stop(self) -> None:
        """End `serve_forever` and free the port. Associations that are open go on."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]
        self.shutdown()

    def service_actions(self) -> None:
        """Do nothing. pynetdicom runs a full garbage collection here, which would stall the images in work."""


class Connection(RequestHandler):
    """A TCP connection that a `Server` has accepted. Its socket is `request`."""

    server: Server

    def handle(self) -> None:
        self.server.on_connection(self)

    def new_association(self, stream: socket.socket) -> Association:
        """Make the association on `stream`, which is this connection with or without TLS."""
        self.request = stream
        association = self._create_association()
        association.dul.daemon = True
        return association


class _PatchedSocket(AssociationSocket):
    """Reads in large pieces where pynetdicom reads 4 KiB, and counts every byte as a sign of life."""

    fault: str | None
    on_fault: OnFault
    put_back: bytes
    unread: memoryview
    """What has been taken from the socket, and comes after `put_back`."""
    wait_for_data: Callable[[socket.socket], bool] | None

    @classmethod
    def take_over(cls, association: Association, timeout: float, on_fault: OnFault) -> "_PatchedSocket":
        transport = association.dul.socket
        assert transport and transport.socket
        transport.socket.settimeout(timeout)
        transport.__class__ = cls
        assert isinstance(transport, cls)
        transport.fault, transport.on_fault, transport.put_back, transport.wait_for_data = None, on_fault, b"", None
        transport.unread = memoryview(b"")
        return transport

    @property
    def ready(self) -> bool:
        connection = self.socket
        if connection and self.unread:
            return True
        if connection is None or self.wait_for_data is None:
            return super().ready
        if isinstance(connection, ssl.SSLSocket) and connection.pending():
            return True
        try:
            return self.wait_for_data(connection)
        except (OSError, ValueError):
            self.event_queue.put(_CLOSED)
            return False

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > 4 * MAX_PDU:
            self.on_fault(f"a PDU of {nr_bytes} bytes is over the limit of {4 * MAX_PDU}")
            raise ConnectionAbortedError
        early, self.put_back = self.put_back[:nr_bytes], self.put_back[nr_bytes:]
        data = bytearray(early)
        while len(data) < nr_bytes and (piece := self.take(nr_bytes - len(data))):
            data += piece
        return data

    def take(self, most: int) -> memoryview:
        """Return the next bytes without copying them. There are none only if the peer has closed.

        Each read of the socket takes all that has come, because a thread waits for the GIL again after every one.
        """
        if not self.unread and self.socket:
            acknowledge_at_once(self.socket)
            self.unread = memoryview(self.socket.recv(MAX_PDU))
            restart_idle_timer(self.assoc)
        piece, self.unread = self.unread[:most], self.unread[most:]
        return piece

    def abort(self, cause: str) -> None:
        self.fault = cause
        self.event_queue.put(_INVALID_PDU)

    def _shutdown_socket(self) -> None:
        """Close the socket even if the peer has reset the connection, where pynetdicom leaves it open."""
        super()._shutdown_socket()
        if self.socket:
            self.socket.close()


def accept_loose_association_pdus(association: Association, transport: _PatchedSocket) -> None:
    """Take the requests and answers that DCMTK takes, such as those with NUL-padded titles."""
    decode_pdu = association.dul._decode_pdu

    def decode(data: bytearray) -> tuple[Any, str]:
        if data[0] not in (ASSOCIATE_REQUEST, ASSOCIATE_ACCEPT):
            return decode_pdu(data)
        transport.fault = "the association PDU is malformed"
        try:
            decoded = decode_association_pdu(bytes(data))
        except ValueError as error:
            transport.fault += f": {str(error)[:100]}"
            raise
        transport.fault = None
        return decoded

    association.dul._decode_pdu = decode  # type: ignore[method-assign,assignment]


@functools.lru_cache(32)
def decode_association_pdu(data: bytes) -> tuple[A_ASSOCIATE_RQ | A_ASSOCIATE_AC, str]:
    """Decode a request or its answer. It is cached, because a sender proposes the same hundred contexts each time."""
    if len(data) > 1 << 18:
        raise ValueError("it is longer than 256 KiB")
    pdu: A_ASSOCIATE_RQ | A_ASSOCIATE_AC = A_ASSOCIATE_AC()
    event = _ACCEPT_RECEIVED
    if data[0] == ASSOCIATE_REQUEST:
        pdu, event = A_ASSOCIATE_RQ(), _REQUEST_RECEIVED
    pdu.decode(normalised(data))
    primitive = pdu.to_primitive()  # here, an error aborts the association; later, it would kill its thread
    if event == _REQUEST_RECEIVED:
        pdu.to_primitive = lambda: primitive  # type: ignore[method-assign]
    return pdu, event


@functools.lru_cache(32)
def _negotiated(proposed: tuple[Any, ...], supported: tuple[Any, ...], roles: tuple[Any, ...]) -> Any:
    return negotiate_as_acceptor(list(proposed), list(supported), dict(roles))


def negotiate_once(proposed: Iterable[Any], supported: Iterable[Any], roles: dict[Any, Any]) -> Any:
    """Match a caller's contexts with ours, or recall the outcome from when it last proposed the same ones."""
    return _negotiated(tuple(proposed), tuple(supported), tuple(roles.items()))


acse.negotiate_as_acceptor = negotiate_once  # type: ignore[assignment]


def report_aborts(association: Association, transport: _PatchedSocket) -> None:
    """Say why the state machine aborts, and end the connection quietly where pynetdicom's thread would die."""
    machine = association.dul.state_machine
    do_action = machine.do_action

    def do_action_and_report(event: str) -> None:
        if event != _OWN_ABORT and TRANSITION_TABLE.get((event, machine.current_state)) in _ABORT_ACTIONS:
            transport.on_fault(transport.fault or "the peer sent something that is not DICOM, or a PDU out of turn")
        try:
            do_action(event)
        except InvalidEventError:
            transport.close()  # one thread went on while the other ended the association
        except Exception as error:  # noqa: BLE001 - its message may quote the data
            transport.on_fault(f"a message is malformed ({type(error).__name__})")
            transport.close()

    machine.do_action = do_action_and_report  # type: ignore[method-assign]


def route_data_sets(association: Association, transport: _PatchedSocket, open_sink: OpenSink | None) -> None:
    """Send the data sets of C-STORE requests to sinks, and limit the size of all that stays in memory."""
    dimse = association.dimse
    receive_primitive = dimse.receive_primitive

    def fault_before(is_command: bool) -> str | None:
        """Make ready for one more fragment, or say why it has no place here."""
        message = dimse.message
        if association.is_acceptor and dimse.msg_queue.qsize() > _MAX_UNANSWERED:
            return "the peer sends requests without waiting for the answers"
        if is_command:
            if message and message.encoded_command_set.tell() > _MAX_COMMAND:
                return "a command is longer than 64 KiB"
            return None
        if message is None or message.context_id not in association._accepted_cx:
            return "a data set came without a command, or in a context that was not accepted"
        assert message.data_set is not None
        if message.command_set.get("CommandField") != _C_STORE_REQUEST:
            if message.data_set.tell() > _MAX_IDENTIFIER:
                return "a data set that is not for C-STORE is longer than 1 MiB"
        elif open_sink and not isinstance(message.data_set, DataSetSink):
            meta = create_file_meta(
                sop_class_uid=UID(message.command_set.get("AffectedSOPClassUID") or "0"),
                sop_instance_uid=UID(message.command_set.get("AffectedSOPInstanceUID") or "0"),
                transfer_syntax=association._accepted_cx[message.context_id].transfer_syntax[0],
            )
            message.data_set = open_sink(meta)
        return None

    def receive_each_fragment(primitive: Any) -> None:
        for fragment in primitive.presentation_data_value_list[:]:
            try:
                if fault := fault_before(is_command=bool(fragment[1][0] & 1)):
                    transport.abort(fault)
                    return
                primitive.presentation_data_value_list[:] = [fragment]
                receive_primitive(primitive)
            except Exception as error:  # noqa: BLE001 - a parser fed arbitrary bytes raises arbitrary errors
                transport.abort(f"a message is malformed ({type(error).__name__})")
                return

    dimse.receive_primitive = receive_each_fragment  # type: ignore[method-assign]


def keep_responses_for_their_caller(association: Association, is_retrieving: bool) -> None:
    """Stop the background thread from taking a response, and in a retrieval wait for as long as bytes come."""
    dimse = association.dimse
    get_message = dimse.get_msg

    def get(block: bool = False) -> Any:
        if not block and not association._reactor_checkpoint.is_set():
            return None, None
        if not (block and is_retrieving):
            return get_message(block)
        restart_idle_timer(association)
        while idle_seconds(association) < (association.dimse_timeout or 0):
            with contextlib.suppress(queue.Empty):
                return dimse.msg_queue.get(timeout=_LONGEST_SLEEP)
        return None, None

    dimse.get_msg = get  # type: ignore[method-assign]


def send_without_delay(association: Association, transport: _PatchedSocket) -> None:
    """Switch Nagle's algorithm off, which holds the second of two small writes back for 40 ms."""
    assert transport.socket
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _WakeUp:
    """Ends a thread's `poll` from another thread."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)

    def send(self) -> None:
        with contextlib.suppress(OSError):
            self._writer.send(b".")

    def close(self) -> None:
        self.reader.close()
        self._writer.close()

    __del__ = close


def sleep_until_needed(association: Association, transport: _PatchedSocket) -> None:
    """Let the association's threads sleep until they have work. Unpatched, each looks for some every millisecond."""
    dul, dimse, wake_up = association.dul, association.dimse, _WakeUp()

    def wait_for_data(connection: socket.socket) -> bool:
        seconds = _LONGEST_SLEEP
        if _has_work(association) or dul.state_machine.current_state in _ENDING_STATES:
            seconds = 0
        acknowledge_at_once(connection)
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        poll.register(wake_up.reader, select.POLLIN)
        readable = dict(poll.poll(1000 * seconds))
        if wake_up.reader.fileno() in readable:
            wake_up.reader.recv(4096)
        return connection.fileno() in readable

    transport.wait_for_data = wait_for_data
    dul._run_loop_delay = 0.0001
    _call_on_put(dul.to_provider_queue, wake_up.send)
    association.bind(evt.EVT_CONN_CLOSE, lambda _: wake_up.close())

    news, get_message = threading.Event(), dimse.get_msg

    def wait_and_get(block: bool = False) -> Any:
        if block:
            return get_message(block)
        if not (dimse.msg_queue.qsize() or dul.to_user_queue.qsize()):
            association._is_paused = True  # Whoever sends a request first waits for this thread to pause.
            news.wait(_LONGEST_SLEEP)
            association._reactor_checkpoint.wait()
            association._is_paused = False
        news.clear()
        return get_message(block)

    _call_on_put(dul.to_user_queue, news.set)
    _call_on_put(dimse.msg_queue, news.set)
    dimse.get_msg = wait_and_get  # type: ignore[method-assign]


def read_fragments_directly(association: Association, transport: _PatchedSocket) -> None:
    """Take the middle fragments of a data set straight to its sink. pynetdicom would copy each five times."""
    read_pdu = association.dul._read_pdu_data

    def pass_on(count: int) -> None:
        while count:
            piece = transport.take(count)
            if not piece:
                raise ConnectionResetError
            association.dimse.message.data_set.write(piece)  # type: ignore[union-attr]
            count -= len(piece)

    def read_middle_fragment() -> bool:
        """Return False, and put the bytes back, unless the next PDU is one data fragment that is not the last."""
        start = transport.recv(6)
        if len(start) == 6 and start[0] == _P_DATA and 6 < int.from_bytes(start[2:]) <= MAX_PDU:
            start += transport.recv(6)
        if len(start) == 12:
            pdu_length, fragment_length, control = struct.unpack(">2xIIxB", start)
            if fragment_length == pdu_length - 4 and control == 0:
                pass_on(pdu_length - 6)
                return True
        transport.put_back = bytes(start)
        return False

    def read_pdus() -> None:
        try:
            while _is_amid_data_set(association) and not _has_work(association) and read_middle_fragment():
                if not transport.ready:
                    return
        except OSError:
            transport.event_queue.put(_CLOSED)
        else:
            read_pdu()

    association.dul._read_pdu_data = read_pdus  # type: ignore[method-assign]


SPEED_PATCHES = [send_without_delay, sleep_until_needed, read_fragments_directly]


def _has_work(association: Association) -> bool:
    return bool(association.dul.event_queue.qsize() or association.dul.to_provider_queue.qsize())


def _is_amid_data_set(association: Association) -> bool:
    message = association.dimse.message
    return association.is_established and message is not None and isinstance(message.data_set, DataSetSink)


def _call_on_put(watched: "queue.Queue[Any]", callback: Callable[[], object]) -> None:
    put = watched.put

    def put_and_call(*args: Any, **kwargs: Any) -> None:
        put(*args, **kwargs)
        callback()

    watched.put = put_and_call  # type: ignore[method-assign]
