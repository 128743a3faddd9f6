"""Takes objects from the archive into the store, the same way as those that are sent to us."""

import contextlib
import shutil
from typing import BinaryIO

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.records import Header
from cxr_daemon.errors import StoreError
from cxr_daemon.intake.incoming import Incoming
from cxr_daemon.intake.receiver import Sender, receive
from cxr_daemon.retrieval.archive import Archive, retrieve_keys
from cxr_daemon.retrieval.client import RetrievalFailed
from cxr_daemon.retrieval.dimse import DimseClient, NoWayToRetrieve
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool


class Fetcher(contextlib.AbstractContextManager["Fetcher"]):
    """The archive and the store of one configuration, for one thread."""

    def __init__(self, database: Database, spool: Spool, config: Config) -> None:
        self.archive = Archive(config)
        assert config.archive
        self.database, self.config, self.settings = database, config, config.archive
        self._spool = spool

    def __exit__(self, *_: object) -> None:
        self.archive.client.close()

    def fetch(self, listed: Header, purpose: Purpose) -> None:
        """Retrieve an image or series that the archive has listed, and queue it."""
        try:
            self.archive.retrieve(listed, self._spool.root, lambda file: self._take(file, purpose))
        except NoWayToRetrieve:
            if not purpose.is_reported:
                raise
            # The listener takes whatever comes as live, which is right only for an image that is to be reported.
            assert isinstance(self.archive.client, DimseClient)
            self.archive.client.move(*retrieve_keys(listed), self.config.listener.ae_title)

    def _take(self, file: BinaryIO, purpose: Purpose) -> None:
        incoming = Incoming(self._spool, self.config.limits)
        try:
            shutil.copyfileobj(file, incoming, 1 << 20)
            receipt = receive(self.database, self.config, incoming, Sender(self.settings.caller_name, purpose))
        finally:
            incoming.finish()
        if receipt.is_worth_a_retry:
            raise StoreError(receipt.reason)
        if receipt.reason:
            raise RetrievalFailed(receipt.reason)
