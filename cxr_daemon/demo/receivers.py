"""A PACS and a RIS that keep what they get, with its time of arrival."""

import contextlib
import socket
import socketserver
import ssl
import threading
import time
from typing import Any, NamedTuple

from pydicom import uid
from pynetdicom import evt

from cxr_daemon.protocols import associations, pynetdicom_patches
from cxr_daemon.protocols.conformance import SOP_CLASSES
from cxr_daemon.protocols.mllp import FrameReader, frame

HOST = "127.0.0.1"


class Arrival(NamedTuple):
    at: float
    """By `time.monotonic`."""
    payload: bytes


def free_port() -> int:
    """Find a port for a server that is about to start.

    A connection that has just closed keeps the system from handing the port to another program in the meantime.
    """
    with socket.create_server((HOST, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


class Pacs:
    def __init__(self, port: int = 0, tls: ssl.SSLContext | None = None, takes_jpeg: bool = False) -> None:
        self.arrivals: list[Arrival] = []
        self._entity = associations.application_entity("PACS", 30)
        for sop_class in (associations.VERIFICATION, *SOP_CLASSES.values()):
            self._entity.add_supported_context(sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
        if takes_jpeg:
            self._entity.add_supported_context(uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit)
        handlers: Any = [
            (evt.EVT_CONN_OPEN, lambda event: pynetdicom_patches.patch(event.assoc, 30)),
            (evt.EVT_C_STORE, self.store),
        ]
        server = self._entity.start_server((HOST, port), block=False, ssl_context=tls, evt_handlers=handlers)
        assert server
        self.port: int = server.server_address[1]

    def store(self, event: evt.Event) -> int:
        self.arrivals.append(Arrival(time.monotonic(), event.encoded_dataset()))
        return 0

    def close(self) -> None:
        self._entity.shutdown()


class Ris(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int = 0) -> None:
        super().__init__((HOST, port), socketserver.BaseRequestHandler)
        self.arrivals: list[Arrival] = []
        self.port: int = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def finish_request(self, request: Any, client_address: object) -> None:
        reader = FrameReader(request, limit=1 << 30)
        with contextlib.suppress(OSError):
            while message := reader.read(time.monotonic() + 3600):
                self.arrivals.append(Arrival(time.monotonic(), message.content))
                self.answer(request, message.content.split(b"|")[9])

    def answer(self, connection: socket.socket, control_id: bytes) -> None:
        connection.sendall(ack(control_id))

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def ack(control_id: bytes, code: bytes = b"AA") -> bytes:
    return frame(b"MSH|^~\\&|RIS||||||ACK^R01|%b|P|2.5.1\rMSA|%b|%b\r" % (control_id, code, control_id))
