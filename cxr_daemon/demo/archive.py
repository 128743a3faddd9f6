"""An archive for the demo, which answers C-FIND and C-GET from a few data sets in memory."""

from collections.abc import Iterator
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import evt

from cxr_daemon.demo.receivers import HOST
from cxr_daemon.protocols import associations, pynetdicom_patches
from cxr_daemon.retrieval.dimse import FIND, GET

_PENDING = 0xFF00


class DemoArchive:
    """Matches by equal values only. Each of its studies has one image."""

    def __init__(self, datasets: list[Dataset]) -> None:
        self._datasets = datasets
        self._entity = associations.application_entity("ARCHIVE", 30)
        for model in (FIND, GET):
            self._entity.add_supported_context(model)
        self._entity.add_supported_context(
            uid.ComputedRadiographyImageStorage, uid.ExplicitVRLittleEndian, scu_role=False, scp_role=True
        )
        handlers: Any = [
            (evt.EVT_CONN_OPEN, lambda event: pynetdicom_patches.patch(event.assoc, 30)),
            (evt.EVT_C_FIND, self._find),
            (evt.EVT_C_GET, self._get),
        ]
        server = self._entity.start_server((HOST, 0), block=False, evt_handlers=handlers)
        assert server
        self.port: int = server.server_address[1]

    def close(self) -> None:
        self._entity.shutdown()

    def _find(self, event: evt.Event) -> Iterator[tuple[int, Dataset]]:
        query = event.identifier
        for dataset in self._matches(query):
            answer = Dataset()
            for key in query:
                answer.add(dataset.get(key.tag, key))
            yield _PENDING, answer

    def _get(self, event: evt.Event) -> Iterator[Any]:
        matches = self._matches(event.identifier)
        yield len(matches)
        for dataset in matches:
            yield _PENDING, dataset

    def _matches(self, query: Dataset) -> list[Dataset]:
        keys = [key for key in query if key.value and key.keyword != "QueryRetrieveLevel"]
        return [each for each in self._datasets if all(each.get(key.keyword) == key.value for key in keys)]
