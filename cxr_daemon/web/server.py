"""The web server, on a thread of the daemon's."""

import socket
from collections.abc import Callable

import uvicorn

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.protocols import tcp
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool
from cxr_daemon.web.app import create_app
from cxr_daemon.web.middleware import SecurityMiddleware
from cxr_daemon.web.site import Site


class WebServer:
    def __init__(
        self,
        database: Database,
        spool: Spool,
        config: Callable[[], Config],
        problem: Callable[[], str | None],
        ready: Callable[[], bool],
    ) -> None:
        # Previews have a decoder of their own, so that browsing never delays a flag.
        self._site = Site(database, spool, config, DecoderPool(1, eager=0))
        self._site.decoders.set_limits(config().limits.max_pixels, config().limits.decode_timeout_s)
        web = self._site.web
        settings = uvicorn.Config(
            SecurityMiddleware(create_app(self._site, problem, ready), web),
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
        settings.ssl = web.tls.context() if web.tls else None
        self._server = uvicorn.Server(settings)
        try:
            self._socket = tcp.listen(web.host, web.port)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise ConfigError(f"cannot serve the web on {web.host}:{web.port}: {cause}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def close(self) -> None:
        self._socket.close()
        self._site.decoders.close()
