"""What every request passes first: where it may come from, how large it may be, and the protective headers."""

import ipaddress

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from cxr_daemon.config.web import Web, is_loopback
from cxr_daemon.web import probes

MAX_BODY = 16_384
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, settings: Web) -> None:
        self._settings = settings
        self._app: ASGIApp = ProxyHeadersMiddleware(app, [str(network) for network in settings.proxies])  # type: ignore[arg-type,assignment]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS, (b"cache-control", caching)]
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_protected)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request needs a Content-Length.\n", 411)
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return PlainTextResponse(f"A request may have {MAX_BODY} bytes.\n", 413)
        if scope["path"] not in probes.PATHS and not self._is_private(scope["client"][0]):
            return PlainTextResponse("Use the HTTPS address of this worklist.\n", 403)
        return None

    def _is_private(self, peer: str) -> bool:
        address = ipaddress.ip_address(peer)
        return bool(self._settings.tls) or is_loopback(peer) or any(address in net for net in self._settings.proxies)
