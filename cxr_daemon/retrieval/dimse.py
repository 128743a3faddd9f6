"""Queries an archive by C-FIND, and retrieves by C-GET or C-MOVE, in the Study Root model."""

import contextlib
import errno
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from cxr_daemon.config.archive import DicomArchive
from cxr_daemon.config.settings import Listener
from cxr_daemon.intake import contexts
from cxr_daemon.intake.eligibility import RADIOGRAPHS
from cxr_daemon.intake.incoming import file_start
from cxr_daemon.protocols import pynetdicom_patches
from cxr_daemon.protocols.associations import Peer, application_entity, associate
from cxr_daemon.retrieval.client import (
    MAX_ANSWERS,
    Answers,
    ArchiveUnavailable,
    Download,
    Keys,
    Level,
    OnFile,
    RetrievalFailed,
    Scratch,
)

RETRIEVED_CLASSES = (*RADIOGRAPHS, uid.DigitalXRayImageStorageForProcessing, uid.KeyObjectSelectionDocumentStorage)

FIND, MOVE, GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{number}") for number in (1, 2, 3))

_SUCCESS, _OUT_OF_RESOURCES, _UNKNOWN_DESTINATION = 0x0000, 0xA700, 0xA801
_PENDING = (0xFF00, 0xFF01)
_PLAIN: list[Any] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]

Responses = Iterator[tuple[Dataset, Dataset | None]]


class NoWayToRetrieve(ArchiveUnavailable):
    """The archive has no C-GET, and no port is configured for C-MOVE."""


class DimseClient:
    """Keeps one association open, for one request at a time."""

    def __init__(self, settings: DicomArchive, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._entity = application_entity(settings.calling_ae_title or listener.ae_title, settings.timeout_s)
        self._association: Association | None = None
        self._receipt: _Receipt | None = None

    def find(self, level: Level, keys: Keys) -> Answers:
        query = _identifier(level, keys)
        status, matches = self._request(FIND, lambda association: association.send_c_find(query, FIND))
        if status != _SUCCESS and not matches:
            raise RetrievalFailed(f"the archive refused a query with status {status:04X}")
        return Answers(matches, is_capped=status != _SUCCESS)

    def retrieve(self, level: Level, keys: Keys, scratch: Scratch, on_file: OnFile) -> None:
        self._receipt = receipt = _Receipt(scratch, on_file)
        try:
            if self._settings.move_port:
                with self._receiving(receipt, self._settings.move_port):
                    self.move(level, keys, self._settings.move_ae_title)
            else:
                self._get(level, keys)
        finally:
            self._receipt = None
            receipt.finish()
        if not receipt.count:
            raise RetrievalFailed("the archive reported success, but sent us nothing")

    def move(self, level: Level, keys: Keys, destination: str) -> None:
        """Have the archive send a series or image to an AE title that it knows."""
        query = _identifier(level, keys)
        status, _ = self._request(MOVE, lambda association: association.send_c_move(query, destination, MOVE))
        if status == _UNKNOWN_DESTINATION:
            raise self._unavailable(f"it does not know the C-MOVE destination {destination}")
        if status != _SUCCESS:
            raise RetrievalFailed(f"C-MOVE to {destination} ended with status {status:04X}")

    def way_to_retrieve(self) -> str:
        if self._accepts(GET) and not self._settings.move_port:
            return "C-GET"
        if not self._accepts(MOVE):
            raise self._unavailable("it does not offer C-MOVE")
        if self._settings.move_port:
            return f"C-MOVE to {self._settings.move_ae_title}"
        return "C-MOVE to the listener, which serves only catch-up: set archive.move_port for priors and pilots"

    def close(self) -> None:
        association, self._association = self._association, None
        if association:
            association.release()

    def _get(self, level: Level, keys: Keys) -> None:
        if not self._accepts(GET):
            raise NoWayToRetrieve("the archive does not offer C-GET: set archive.move_port, to use C-MOVE")
        query = _identifier(level, keys)
        status, _ = self._request(GET, lambda association: association.send_c_get(query, GET))
        if status != _SUCCESS:
            raise RetrievalFailed(f"C-GET ended with status {status:04X}")

    def _request(self, model: uid.UID, send: Callable[[Association], Responses]) -> tuple[int, list[Dataset]]:
        """Return the final status and the matches. An association that had been kept open may have gone stale."""
        if self._association and (answer := self._try(model, send)):
            return answer
        self.close()
        if answer := self._try(model, send):
            return answer
        if model == FIND:
            raise self._unavailable("it did not answer a query in time, or aborted it; is our AE title allowed there?")
        raise RetrievalFailed("the archive did not finish a retrieval in time, or aborted it")

    def _try(self, model: uid.UID, send: Callable[[Association], Responses]) -> tuple[int, list[Dataset]] | None:
        if not self._accepts(model):
            raise self._unavailable(f"it does not offer {model.name}")
        association = self._open()
        matches: list[Dataset] = []
        with contextlib.suppress(RuntimeError):  # the association ended just now
            for response, match in send(association):
                if "Status" in response and response.Status not in _PENDING:
                    return response.Status, matches
                if match:
                    matches.append(match)
                if len(matches) >= MAX_ANSWERS:
                    association.abort()
                    return _OUT_OF_RESOURCES, matches
        return None

    def _accepts(self, model: uid.UID) -> bool:
        return any(context.abstract_syntax == model for context in self._open().accepted_contexts)

    def _open(self) -> Association:
        if self._association and self._association.is_established:
            return self._association
        settings = self._settings
        peer = Peer(settings.host, settings.port, settings.ae_title, settings.tls.context() if settings.tls else None)
        proposed, roles = [build_context(model, _PLAIN) for model in (FIND, GET, MOVE)], []
        if not settings.move_port:
            proposed += _storage_contexts()
            roles = [build_role(sop_class, scp_role=True) for sop_class in RETRIEVED_CLASSES]
        try:
            self._association = associate(self._entity, peer, proposed, roles, self._open_download)
        except ConnectionError as error:
            raise self._unavailable(str(error)) from error
        self._association.bind(evt.EVT_C_STORE, self._on_store)
        return self._association

    def _open_download(self, meta: FileMetaDataset) -> Download:
        assert self._receipt, "the archive sent an object that was not asked for"
        return self._receipt.begin(meta)

    def _on_store(self, event: evt.Event) -> int:
        assert self._receipt
        return self._receipt.store(event)

    @contextlib.contextmanager
    def _receiving(self, receipt: "_Receipt", port: int) -> Iterator[None]:
        """Listen for the objects of one C-MOVE. The daemon and its commands take turns at the port."""
        timeout = self._settings.timeout_s
        entity = application_entity(self._settings.move_ae_title, timeout)
        entity.require_called_aet = True
        entity.require_calling_aet = [self._settings.ae_title, *self._listener.allowed_callers]
        for sop_class in RETRIEVED_CLASSES:
            entity.add_supported_context(sop_class, [*contexts.LOSSLESS, *contexts.LOSSY])

        def prefer_the_senders_syntaxes(event: evt.Event) -> None:
            request: Any = event.assoc.requestor.primitive
            event.assoc.acceptor.supported_contexts = contexts.accepted(request.presentation_context_definition_list)

        handlers: Any = [
            (evt.EVT_CONN_OPEN, lambda event: pynetdicom_patches.patch(event.assoc, timeout, open_sink=receipt.begin)),
            (evt.EVT_REQUESTED, prefer_the_senders_syntaxes),
            (evt.EVT_C_STORE, receipt.store),
        ]
        tls = self._listener.tls.context() if self._listener.tls else None
        address, deadline, server = (self._listener.host, port), time.monotonic() + timeout, None
        while server is None:
            try:
                server = pynetdicom_patches.Server.bound(entity, address, ssl_context=tls, evt_handlers=handlers)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    raise ArchiveUnavailable(f"cannot listen on archive.move_port {port}: {error.strerror}") from error
                time.sleep(0.05)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.stop()

    def _unavailable(self, cause: str) -> ArchiveUnavailable:
        return ArchiveUnavailable(f"the archive at {self._settings.host}:{self._settings.port}: {cause}")


class _Receipt:
    """Takes the C-STORE requests of one retrieval. An error is kept for its caller, as pynetdicom would swallow it."""

    def __init__(self, scratch: Scratch, on_file: OnFile) -> None:
        self.count = 0
        self._scratch, self._on_file = scratch, on_file
        self._downloads: list[Download] = []
        self._error: Exception | None = None
        self._lock = threading.Lock()

    def begin(self, meta: FileMetaDataset) -> Download:
        self._downloads.append(download := Download(self._scratch, file_start(meta)))
        return download

    def store(self, event: evt.Event) -> int:
        request: Any = event.request
        try:
            with self._lock:
                request.DataSet.hand_over(self._on_file)
                self.count += 1
        except Exception as error:  # noqa: BLE001 - `finish` raises it
            self._error = error
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def finish(self) -> None:
        with self._lock:
            for download in self._downloads:
                download.discard()
        if self._error:
            raise self._error


def _storage_contexts() -> list[PresentationContext]:
    """Propose each syntax by itself, so that the archive can send every image as it has stored it."""
    images = [sop_class for sop_class in RETRIEVED_CLASSES if sop_class != uid.KeyObjectSelectionDocumentStorage]
    proposed = [build_context(name, syntax) for name in images for syntax in (*contexts.LOSSLESS, *contexts.LOSSY)]
    return [*proposed, build_context(uid.KeyObjectSelectionDocumentStorage, _PLAIN)]


def _identifier(level: Level, keys: Keys) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = level
    if not all(value.isascii() for value in keys.values()):
        query.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(query, keyword, value or None)
    return query
