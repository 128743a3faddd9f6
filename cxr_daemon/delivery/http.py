"""DICOMweb STOW-RS and FHIR transactions."""

import io
import json
import uuid
from typing import Any

import httpx
from pydicom import dcmread

from cxr_daemon.config.destinations import DicomwebDestination, FhirDestination
from cxr_daemon.delivery.captures import decompress
from cxr_daemon.domain.records import Message
from cxr_daemon.errors import ConfigError, DeliveryError, DeliveryRefused, DestinationUnavailable
from cxr_daemon.protocols import http_client

_ABOUT_THE_MESSAGE = (400, 409, 412, 413, 415, 422)
_ABOUT_THE_SERVICE = (401, 403, 404, 405, 429, 503)
_FAILED_SOP_SEQUENCE, _REFERENCED_SOP_SEQUENCE = "00081198", "00081199"
_FHIR, _DICOM_JSON = "application/fhir+json", "application/dicom+json"


class HttpSender:
    def __init__(self, destination: DicomwebDestination | FhirDestination) -> None:
        self._destination = destination
        self._session: httpx.Client | None = None

    def send(self, message: Message) -> None:
        if self._destination.kind == "fhir":
            self._transact(message)
        else:
            self._stow(message)

    def check(self) -> None:
        try:
            if self._destination.kind == "fhir":
                self._request("GET", "/metadata?_summary=true", _FHIR)
            else:  # a service that only stores may have no search
                self._request("GET", "/studies?StudyInstanceUID=2.25.0", _DICOM_JSON, tolerated=(400, 405, 501))
        finally:
            self.close()

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def _stow(self, message: Message) -> None:
        boundary = uuid.uuid4().hex
        body = b"--%b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--%b--\r\n" % (
            boundary.encode(),
            _uncompressed(message),
            boundary.encode(),
        )
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        answer = self._request("POST", "/studies", _DICOM_JSON, body, kind)
        if (_json(answer).get(_FAILED_SOP_SEQUENCE) or {}).get("Value"):
            raise DeliveryRefused("the receiver lists the object as failed")
        if answer.strip() and _REFERENCED_SOP_SEQUENCE.encode() not in answer and message.id.encode() not in answer:
            raise DeliveryError(f"{self._destination.url}: the answer is not a STOW-RS response")

    def _transact(self, message: Message) -> None:
        answer = _json(self._request("POST", "", _FHIR, message.payload, _FHIR))
        if answer.get("type") != "transaction-response":
            raise DeliveryError(f"{self._destination.url}: the answer is not a transaction-response Bundle")
        if not all(str(entry.get("response", {}).get("status")).startswith("2") for entry in answer.get("entry", ())):
            raise DeliveryRefused("the receiver lists a resource as failed")

    def _request(
        self,
        method: str,
        path: str,
        accept: str,
        body: bytes | None = None,
        kind: str = "",
        tolerated: tuple[int, ...] = (),
    ) -> bytes:
        destination = self._destination
        headers = {"Accept": accept}
        if kind:
            headers["Content-Type"] = kind
        try:
            self._session = self._session or http_client.client(destination.url, destination.tls, destination.timeout_s)
            headers |= http_client.authorization(destination)
            url = destination.url.rstrip("/") + path
            status, answer = http_client.fetch(self._session, method, url, content=body, headers=headers)
        except (httpx.LocalProtocolError, httpx.ConnectError, httpx.ConnectTimeout, ConfigError) as error:
            raise DestinationUnavailable(f"{destination.url}: {http_client.describe(error)}") from error
        except httpx.HTTPError as error:
            raise DeliveryError(f"{destination.url}: {http_client.describe(error)}") from error
        if 200 <= status < 300 or status in tolerated:
            return answer
        cause = f"{destination.url}: the receiver answered HTTP {status}"
        if status in _ABOUT_THE_MESSAGE:
            raise DeliveryRefused(cause)
        if status in _ABOUT_THE_SERVICE:
            raise DestinationUnavailable(cause)
        raise DeliveryError(cause)


def _uncompressed(message: Message) -> bytes:
    """Return a document in Explicit VR Little Endian. STOW-RS has no way to agree on another syntax."""
    if message.format != "secondary_capture":
        return message.payload
    capture, buffer = dcmread(io.BytesIO(message.payload)), io.BytesIO()
    decompress(capture)
    capture.save_as(buffer)
    return buffer.getvalue()


def _json(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except ValueError:
        return {}
    if not isinstance(value, dict):
        return {}
    return value
