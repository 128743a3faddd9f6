"""Queries an archive by QIDO-RS, and retrieves by WADO-RS."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

import httpx
from pydicom.datadict import tag_for_keyword
from pydicom.dataset import Dataset

from cxr_daemon.config.archive import DicomwebArchive
from cxr_daemon.errors import ConfigError
from cxr_daemon.protocols import http_client
from cxr_daemon.protocols.multipart import MalformedBody, PartReader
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

_PAGE = 200
_RESOURCES = {"STUDY": "studies", "SERIES": "series", "IMAGE": "instances"}
_UIDS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_ABOUT_THE_SERVICE = (401, 403, 407, 429, 502, 503, 504)


class DicomwebClient:
    def __init__(self, settings: DicomwebArchive) -> None:
        self._settings = settings
        self._session = http_client.client(settings.url, settings.tls, settings.timeout_s)
        self._longest_page = 0

    def find(self, level: Level, keys: Keys) -> Answers:
        """Ask for page after page. A server may make its pages shorter than we ask, or disregard the offset."""
        in_path = list(_UIDS.values())[: list(_UIDS).index(level)]
        url = f"{self._url({name: keys[name] for name in in_path})}/{_RESOURCES[level]}"
        filters = [(name, value) for name, value in keys.items() if value and name not in in_path]
        filters += [("includefield", f"{tag_for_keyword(name):08X}") for name, value in keys.items() if not value]
        found: dict[str, Dataset] = {}
        offset = 0
        while offset < MAX_ANSWERS:
            page = self._page(url, [*filters, ("limit", str(_PAGE)), ("offset", str(offset))])
            known = len(found)
            found |= {str(match.get(_UIDS[level])): match for match in page}
            if len(found) == known or len(page) < self._longest_page:
                return Answers(list(found.values()))
            offset, self._longest_page = offset + len(page), len(page)
        return Answers(list(found.values()), is_capped=True)

    def retrieve(self, level: Level, keys: Keys, scratch: Scratch, on_file: OnFile) -> None:
        downloads: list[Download] = []
        url = self._url(keys)
        try:
            with self._reaching(), self._session.stream("GET", url, headers=self._headers(_AS_STORED)) as response:
                self._require_success(response.status_code)
                parts = PartReader(
                    response.headers.get("Content-Type", ""),
                    begin=lambda: downloads.append(Download(scratch)),
                    write=lambda data: downloads[-1].write(data),
                    end=lambda: downloads[-1].hand_over(on_file),
                )
                for chunk in response.iter_bytes():
                    parts.feed(chunk)
                parts.finish()
        except MalformedBody as error:
            raise RetrievalFailed(f"the archive's answer to WADO-RS is unusable: {error}") from error
        finally:
            for download in downloads:
                download.discard()
        if not downloads:
            raise RetrievalFailed("the archive reported success, but sent us nothing")

    def way_to_retrieve(self) -> str:
        return "WADO-RS"

    def close(self) -> None:
        self._session.close()

    def _page(self, url: str, parameters: list[tuple[str, str]]) -> list[Dataset]:
        with self._reaching():
            headers = self._headers("application/dicom+json")
            query = urlencode(parameters, safe="*", quote_via=quote)  # Orthanc 1.10 takes %2A for three characters
            status, body = http_client.fetch(self._session, "GET", f"{url}?{query}", headers=headers)
        self._require_success(status)
        try:
            return [_dataset(match) for match in json.loads(body or b"[]")]
        except (ValueError, TypeError, AttributeError) as error:
            raise self._unavailable("its answer to QIDO-RS is not DICOM JSON") from error

    def _url(self, uids: Keys) -> str:
        steps = [f"/{_RESOURCES[level]}/{quote(uids[name], safe='')}" for level, name in _UIDS.items() if name in uids]
        return self._settings.url.rstrip("/") + "".join(steps)

    def _headers(self, accept: str) -> dict[str, str]:
        return {"Accept": accept, "Accept-Encoding": "identity", **http_client.authorization(self._settings)}

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, ConfigError) as error:
            raise self._unavailable(http_client.describe(error)) from error

    def _require_success(self, status: int) -> None:
        if status in _ABOUT_THE_SERVICE or 300 <= status < 400:
            raise self._unavailable(f"it answered HTTP {status}")
        if status >= 400:
            raise RetrievalFailed(f"the archive answered HTTP {status}")

    def _unavailable(self, cause: str) -> ArchiveUnavailable:
        return ArchiveUnavailable(f"the archive at {self._settings.url}: {cause}")


def _dataset(match: dict[str, Any]) -> Dataset:
    """Read one match attribute by attribute, so that a malformed one costs only itself."""
    dataset = Dataset()
    for tag, attribute in match.items():
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            dataset.update(Dataset.from_json({tag: attribute}))
    return dataset
