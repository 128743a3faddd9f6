"""The daemon's side. It needs no Ray."""

import io
import zipfile

import httpx
import numpy as np

from cxr_daemon.config.settings import Ray
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import ConfigError, EngineUnavailable
from cxr_daemon.inference.pixels import Array
from cxr_daemon.protocols import http_client
from cxr_daemon.remote import BUNDLE_HEADER, WRONG_BUNDLE

TIMEOUT = 20


class RemoteEngine:
    device = "ray"

    def __init__(self, settings: Ray, bundle_id: str) -> None:
        self._settings, self._bundle_id = settings, bundle_id
        self._session = http_client.client(settings.url, settings.tls, TIMEOUT)

    def run(self, batch: Picture) -> dict[str, Array]:
        body, url = io.BytesIO(), self._settings.url
        np.save(body, batch)
        try:
            headers = {BUNDLE_HEADER: self._bundle_id}
            if self._settings.token:
                headers["Authorization"] = f"Bearer {self._settings.token.read()}"
            status, answer = http_client.fetch(self._session, "POST", url, content=body.getvalue(), headers=headers)
        except (httpx.HTTPError, ConfigError) as error:
            raise EngineUnavailable(f"the Ray cluster at {url} cannot be reached ({type(error).__name__})") from error
        if status == WRONG_BUNDLE:
            theirs = answer[:80].decode("ascii", "replace")
            raise EngineUnavailable(f"the Ray cluster at {url} holds the bundle {theirs}, not {self._bundle_id}")
        if status != 200:
            raise EngineUnavailable(f"the Ray cluster at {url} answered HTTP {status}")
        try:
            with np.load(io.BytesIO(answer)) as outputs:
                return dict(outputs)
        except (ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise EngineUnavailable(f"{url} is not our Ray Serve application") from error

    def __del__(self) -> None:
        self._session.close()
