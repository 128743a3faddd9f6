"""An object on its way from the network to the spool."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import structlog
from pydicom.dataset import FileMetaDataset
from pynetdicom.dsutils import encode_file_meta

from cxr_daemon import metrics
from cxr_daemon.config.settings import Limits
from cxr_daemon.imaging.dicomfile import HEADER_BYTES
from cxr_daemon.intake.eligibility import RADIOGRAPHS
from cxr_daemon.protocols.pynetdicom_patches import DataSetSink
from cxr_daemon.store.spool import Spool, sync

log = structlog.get_logger()


def file_start(meta: FileMetaDataset) -> bytes:
    """Return what a DICOM file has before its data set."""
    return bytes(128) + b"DICM" + encode_file_meta(meta)


class Incoming(DataSetSink):
    """Takes the place of pynetdicom's buffer for a data set, and writes straight to a file.

    Trouble is kept for the C-STORE response, which can go only when the sender has finished.
    """

    def __init__(self, spool: Spool, limits: Limits, meta: FileMetaDataset, on_whole: Callable[[Path], None]) -> None:
        super().__init__()
        self.name: str | None = None
        self.trouble: str | None = None
        self.size = 0
        self._spool, self._on_whole, self._kept = spool, on_whole, False
        self._room = limits.max_object_mb << 20 if meta.MediaStorageSOPClassUID in RADIOGRAPHS else HEADER_BYTES
        self._file: BinaryIO | None = None
        try:
            self.name = spool.new_name()
            if spool.free_bytes() < limits.disk_floor:
                self.trouble = f"less than {limits.min_free_disk_mb} MB of disk is free"
                return
            self._file = spool.path(self.name).open("x+b")
            self._file.write(file_start(meta))
        except OSError as error:
            self._note(error)

    @property
    def too_large(self) -> bool:
        return self.size > self._room

    def write(self, data: Any) -> int:
        if self._file and not self.trouble and not self.too_large:
            try:
                self._file.write(data)
            except OSError as error:
                self._note(error)
        self.size += len(data)
        return len(data)

    def rewound(self) -> BinaryIO:
        assert self._file
        self._file.seek(0)
        return self._file

    def make_durable(self) -> str:
        assert self._file and self.name
        self._file.flush()
        self._on_whole(self._spool.path(self.name))
        os.fsync(self._file.fileno())
        sync(self._spool.path(self.name).parent)
        return self.name

    def keep(self) -> None:
        """From here on a row may name the file, even if the commit seems to fail."""
        self._kept = True

    def finish(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if not self._kept:
            self._spool.remove(self.name)

    def _note(self, error: OSError) -> None:
        self.trouble = f"cannot write the image: {error.strerror}"


class Transfers:
    """The objects of one association that have begun to arrive and have not been answered yet."""

    def __init__(self, open_incoming: Callable[[FileMetaDataset], Incoming]) -> None:
        self._open_incoming = open_incoming
        self._started: dict[Incoming, float] = {}

    @property
    def busy(self) -> bool:
        return bool(self._started)

    def begin(self, meta: FileMetaDataset) -> Incoming:
        incoming = self._open_incoming(meta)
        self._started[incoming] = time.perf_counter()
        return incoming

    def finish(self, incoming: Incoming) -> None:
        incoming.finish()
        metrics.STAGE.labels("receive").observe(time.perf_counter() - self._started.pop(incoming))

    def abandon(self, caller: str) -> None:
        """Remove what is left when the association has ended."""
        for incoming in list(self._started):
            incoming.finish()
            log.warning("image_cut_short", caller=caller, bytes=incoming.size)
