"""Serves an ASGI application on a thread of the daemon's."""

import socket

import uvicorn
from starlette.types import ASGIApp

from cxr_daemon.config.base import ServerTls
from cxr_daemon.errors import ConfigError
from cxr_daemon.protocols import tcp


class HttpServer:
    """Takes its port at once. `what` names the service in an error."""

    def __init__(self, app: ASGIApp, what: str, host: str, port: int, tls: ServerTls | None) -> None:
        settings = uvicorn.Config(
            app,
            interface="asgi3",
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        settings.load()
        settings.ssl = tls.context() if tls else None
        self._server = uvicorn.Server(settings)
        try:
            self._socket = tcp.listen(host, port)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise ConfigError(f"cannot serve {what} on {host}:{port}: {cause}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def close(self) -> None:
        self._socket.close()
