"""Small things about sockets."""

import contextlib
import socket


def acknowledge_at_once(connection: socket.socket) -> None:
    """Call before each read: a peer that uses Nagle's algorithm would otherwise wait 40 ms for our delayed ACK."""
    with contextlib.suppress(AttributeError, OSError):  # only Linux has it, and only for TCP
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def keep_alive(connection: socket.socket) -> None:
    """Have an idle connection end within about five minutes of its peer's vanishing."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    with contextlib.suppress(AttributeError, OSError):  # not every system has these
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 25)


def listen(host: str, port: int) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    return socket.create_server(address, family=family)
