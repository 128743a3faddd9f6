"""HTTP requests to a service that the configuration names, and to nothing else."""

import base64
import ssl
import time
from typing import Any

import httpx

from cxr_daemon.config.base import ClientTls, HttpService

MAX_ANSWER = 16 << 20


def client(url: str, tls: ClientTls | None, timeout: float) -> httpx.Client:
    """Make a client that follows no redirect, and ignores proxies in the environment."""
    verify: ssl.SSLContext | bool = False
    if url.startswith("https:"):
        verify = (tls or ClientTls()).context()
    return httpx.Client(verify=verify, timeout=timeout, trust_env=False)


def authorization(service: HttpService) -> dict[str, str]:
    """Return the header that authenticates us, if the service is configured with credentials."""
    if service.token:
        return {"Authorization": f"Bearer {service.token.read()}"}
    if service.password:
        credentials = f"{service.username}:{service.password.read()}".encode()
        return {"Authorization": f"Basic {base64.b64encode(credentials).decode()}"}
    return {}


def describe(error: Exception) -> str:
    """Say why a request failed, without quoting a header."""
    if isinstance(error, httpx.LocalProtocolError):
        return "the token is not fit for an HTTP header"
    return str(error) or type(error).__name__


def fetch(session: httpx.Client, method: str, url: str, **options: Any) -> tuple[int, bytes]:
    """Return a request's status and body. An answer that trickles on, or has no end, is an httpx.TransportError."""
    deadline, body = time.monotonic() + 2 * (session.timeout.read or 0), bytearray()
    with session.stream(method, url, **options) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_ANSWER or time.monotonic() > deadline:
                raise httpx.ReadError("the answer is too long or too slow")
    return response.status_code, bytes(body)
