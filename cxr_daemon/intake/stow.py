"""Takes images in by STOW-RS (PS3.18 10.5). As with C-STORE, success means that an image is on disk."""

import asyncio
import hmac
from collections.abc import Callable
from typing import Any

import structlog
from pydicom.dataset import Dataset
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from cxr_daemon import metrics
from cxr_daemon.config.settings import Config
from cxr_daemon.config.stow import Stow
from cxr_daemon.errors import ConfigError
from cxr_daemon.intake.incoming import Incoming
from cxr_daemon.intake.receiver import Receipt, Sender, receive
from cxr_daemon.protocols.http_server import HttpServer
from cxr_daemon.protocols.multipart import MalformedBody, PartReader
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

log = structlog.get_logger()

MAX_OBJECTS = 10_000


class StowServer(HttpServer):
    def __init__(self, database: Database, spool: Spool, config: Callable[[], Config], settings: Stow) -> None:
        self._database, self._spool, self._config, self._settings = database, spool, config, settings
        self._requests = 0
        paths = [f"{base}/studies{study}" for base in ("", "/dicom-web") for study in ("", "/{study}")]
        app = Starlette(routes=[Route(path, self._on_request, methods=["POST"]) for path in paths])
        super().__init__(app, "STOW-RS", settings.host, settings.port, settings.tls)

    async def _on_request(self, request: Request) -> Response:
        try:
            if not self._has_token(request):
                return _refuse(request, 401, "caller", "the bearer token is absent or wrong")
        except ConfigError as error:
            return _refuse(request, 503, "internal", "the token cannot be checked", cause=str(error))
        config = self._config()
        if self._requests >= config.limits.max_associations:
            return _refuse(request, 503, "busy", "max_associations is reached")
        sender = Sender(self._settings.caller, study_uid=request.path_params.get("study"))
        upload = _Upload(self._database, self._spool, config, sender)
        self._requests += 1
        try:
            await upload.read(request)
        except MalformedBody as error:
            return _refuse(request, error.http_status, "unreadable", str(error))
        except (ClientDisconnect, TimeoutError):
            return _refuse(request, 408, "protocol", "the request was cut short, or went idle")
        finally:
            self._requests -= 1
            upload.discard()
        return _answer(upload.receipts)

    def _has_token(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_ours = hmac.compare_digest(token.strip().encode(), self._settings.token.read().encode())
        return is_ours and scheme.lower() == "bearer"


class _Upload:
    """The objects of one request. Each is stored as soon as its part has ended."""

    def __init__(self, database: Database, spool: Spool, config: Config, sender: Sender) -> None:
        self.receipts: list[Receipt] = []
        self._database, self._spool, self._config, self._sender = database, spool, config, sender
        self._incoming: Incoming | None = None

    async def read(self, request: Request) -> None:
        parts = PartReader(request.headers.get("content-type", ""), self._begin, self._write, self._end)
        chunks = request.stream()
        while chunk := await asyncio.wait_for(anext(chunks, b""), self._config.listener.idle_timeout_s):
            await run_in_threadpool(parts.feed, chunk)
        parts.finish()
        if not self.receipts:
            raise MalformedBody("the body has no part")

    def discard(self) -> None:
        incoming, self._incoming = self._incoming, None
        if incoming:
            incoming.finish()

    def _begin(self) -> None:
        if len(self.receipts) >= MAX_OBJECTS:
            raise MalformedBody(f"a request may hold {MAX_OBJECTS} objects", 413)
        self._incoming = Incoming(self._spool, self._config.limits)

    def _write(self, data: memoryview) -> None:
        assert self._incoming
        self._incoming.write(data)

    def _end(self) -> None:
        assert self._incoming
        self.receipts.append(receive(self._database, self._config, self._incoming, self._sender))
        self.discard()


def _answer(receipts: list[Receipt]) -> Response:
    stored = [_item(receipt) for receipt in receipts if not receipt.status]
    failed = [_item(receipt) for receipt in receipts if receipt.status]
    answer = Dataset()
    if stored:
        answer.ReferencedSOPSequence = stored
    if failed:
        answer.FailedSOPSequence = failed
    if not failed:
        status = 200
    elif any(receipt.is_worth_a_retry for receipt in receipts):
        status = 503
    elif stored:
        status = 202
    else:
        status = 409
    return JSONResponse(answer.to_json_dict(), status, media_type="application/dicom+json")


def _item(receipt: Receipt) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = receipt.header.sop_class_uid
    item.ReferencedSOPInstanceUID = receipt.header.sop_instance_uid
    if receipt.status:
        item.FailureReason = receipt.status
    return item


def _refuse(request: Request, status: int, kind: str, reason: str, **fields: Any) -> Response:
    metrics.REFUSALS.labels(kind).inc()
    log.warning("request_refused", address=request.client and request.client.host, reason=reason, **fields)
    headers = {"Connection": "close"}
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return PlainTextResponse(f"{reason}\n", status, headers)
