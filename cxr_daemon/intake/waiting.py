"""Connections to the listener that have not yet been granted an association."""

import contextlib
import socket
import ssl
import threading

REQUEST_TIMEOUT = 10
"""How many seconds a new connection has for its association request."""

MAX_WAITING = 100


class WaitingConnections:
    """Limits the number of connections that wait. Beyond the limit, the one that has waited longest is dropped."""

    def __init__(self) -> None:
        self._oldest_first: list[socket.socket] = []
        self._lock = threading.Lock()

    def add(self, connection: socket.socket) -> None:
        with self._lock:
            self._oldest_first.append(connection)
            if len(self._oldest_first) > MAX_WAITING:
                with contextlib.suppress(OSError):
                    self._oldest_first.pop(0).shutdown(socket.SHUT_RDWR)

    def discard(self, connection: socket.socket) -> None:
        with self._lock, contextlib.suppress(ValueError):
            self._oldest_first.remove(connection)


def open_stream(connection: socket.socket, tls: ssl.SSLContext | None) -> socket.socket | None:
    """Wait for the first byte, and return a second handle on the connection, with TLS if that is configured.

    A health check, which sends nothing, gets None. The first handle stays fit for dropping the connection.
    """
    connection.settimeout(REQUEST_TIMEOUT)
    if not connection.recv(1, socket.MSG_PEEK):
        return None
    if tls:
        return tls.wrap_socket(connection.dup(), server_side=True)
    return connection.dup()
