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

_BLOCK = 1 << 20
"""Files are written in whole blocks, which the kernel caches in large pieces that are quicker to sync and to map."""


def file_start(meta: FileMetaDataset) -> bytes:
    """Return what a DICOM file has before its data set."""
    return bytes(128) + b"DICM" + encode_file_meta(meta)


class Incoming(DataSetSink):
    """Writes an object straight to a file in the spool, which `finish` removes unless `keep` was called.

    With the `meta` of a C-STORE request it takes a data set, and without it a whole DICOM file. `on_whole` hears of the
    file just before it is synced. Trouble is kept for the answer, which can go only when the sender has finished.
    """

    def __init__(
        self,
        spool: Spool,
        limits: Limits,
        meta: FileMetaDataset | None = None,
        on_whole: Callable[[Path], None] = lambda _: None,
    ) -> None:
        super().__init__()
        self.name: str | None = None
        self.trouble: str | None = None
        self.size = 0
        self.uids = ("", "")
        """The class and the instance, according to the request."""
        self._spool, self._on_whole = spool, on_whole
        self._file: BinaryIO | None = None
        self._is_kept = False
        self._max_size = limits.max_object_mb << 20
        start = b""
        if meta:
            start = file_start(meta)
            self.uids = str(meta.MediaStorageSOPClassUID), str(meta.MediaStorageSOPInstanceUID)
            if meta.MediaStorageSOPClassUID not in RADIOGRAPHS:
                self._max_size = HEADER_BYTES
        self._start_size = len(start)
        self._open(start, limits)

    @property
    def too_large(self) -> bool:
        return self.size > self._max_size

    def write(self, data: Any) -> int:
        if self._file and not self.trouble and not self.too_large:
            try:
                room = _BLOCK - (self._start_size + self.size) % _BLOCK
                self._file.write(data[:room])
                self._file.write(data[room:])
            except OSError as error:
                self._note_trouble(error)
        self.size += len(data)
        return len(data)

    def rewound(self) -> BinaryIO:
        assert self._file
        self._file.seek(0)
        return self._file

    def make_durable(self) -> str:
        """Sync the file, and return its name in the spool."""
        assert self._file and self.name
        self._file.flush()
        self._on_whole(self._spool.path(self.name))
        os.fsync(self._file.fileno())
        sync(self._spool.path(self.name).parent)
        return self.name

    def keep(self) -> None:
        """Keep the file for good: from here on a row may name it, even if the commit seems to fail."""
        self._is_kept = True

    def finish(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if not self._is_kept:
            self._spool.remove(self.name)

    def _open(self, start: bytes, limits: Limits) -> None:
        try:
            self.name = self._spool.new_name()
            if self._spool.free_bytes() < limits.disk_floor:
                self.trouble = f"less than {limits.min_free_disk_mb} MB of disk is free"
                return
            self._file = self._spool.path(self.name).open("x+b", _BLOCK)
            self._file.write(start)
        except OSError as error:
            self._note_trouble(error)

    def _note_trouble(self, error: OSError) -> None:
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
