"""Asking a daemon to reload, and hearing whether it did, which a signal cannot tell.

The daemon listens on an abstract Unix socket that is named for its process. Only its own user and root are served.
"""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator

import structlog

from cxr_daemon.errors import ConfigError, CxrError

log = structlog.get_logger()

TIMEOUT = 80
_DONE = "reloaded"

Answer = Callable[[str | None], None]
"""Tells whoever asked why the reload was refused, or with None that it succeeded."""


def request_reload(pid: int) -> None:
    """Have the daemon with this process ID reload, and raise an error with its reason if it does not."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT)
            connection.connect(_address(pid))
            with connection.makefile(encoding="utf-8") as reader:
                answer = reader.read()
    except TimeoutError as error:
        raise CxrError(f"the daemon did not answer within {TIMEOUT} s; see its log") from error
    except OSError as error:
        raise CxrError(f"no cxr-daemon runs as process {pid}") from error
    if not answer:
        raise CxrError("the daemon did not reload: it is stopping, or belongs to another user")
    if answer != _DONE:
        raise ConfigError(f"the daemon keeps its earlier configuration: {answer}")


@contextlib.contextmanager
def accepting_requests(on_request: Callable[[Answer], None]) -> Iterator[None]:
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.bind(_address(os.getpid()))
            server.listen()
        except OSError as error:  # Only Linux has abstract sockets. SIGHUP works everywhere.
            log.info("reload_command_unavailable", reason=error.strerror)
        else:
            threading.Thread(target=_accept, args=(server, on_request), name="reload", daemon=True).start()
        yield


def _accept(server: socket.socket, on_request: Callable[[Answer], None]) -> None:
    with contextlib.suppress(OSError):
        while True:
            connection, _ = server.accept()
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
            if struct.unpack("iII", credentials)[1] in (0, os.geteuid()):
                on_request(_answer_on(connection))
            else:
                connection.close()


def _answer_on(connection: socket.socket) -> Answer:
    def answer(refusal: str | None) -> None:
        with connection, contextlib.suppress(OSError):
            connection.sendall((refusal or _DONE).encode(errors="replace"))

    return answer


def _address(pid: int) -> str:
    """Name a daemon's socket. Containers can share a network, and with it these names, but not a set of processes."""
    return f"\0cxr-daemon {os.stat('/proc/self/ns/pid').st_ino} {pid}"  # noqa: PTH116
