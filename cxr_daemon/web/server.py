"""The web server, on a thread of the daemon's."""

from collections.abc import Callable

from cxr_daemon.config.settings import Config
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.protocols.http_server import HttpServer
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool
from cxr_daemon.web.app import create_app
from cxr_daemon.web.middleware import SecurityMiddleware
from cxr_daemon.web.site import Site


class WebServer(HttpServer):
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
        app = SecurityMiddleware(create_app(self._site, problem, ready), web)
        super().__init__(app, "the web", web.host, web.port, web.tls)

    def close(self) -> None:
        super().close()
        self._site.decoders.close()
