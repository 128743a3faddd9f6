"""What the two ways of talking to an archive have in common."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol

from pydicom.dataset import Dataset

from cxr_daemon.errors import CxrError
from cxr_daemon.protocols.pynetdicom_patches import DataSetSink

MAX_ANSWERS = 20_000
"""A query is broken off after so many answers, and counts as capped."""

Level = Literal["STUDY", "SERIES", "IMAGE"]
Keys = Mapping[str, str]
"""Attributes by their keywords. One with an empty value is only asked for."""

OnFile = Callable[[BinaryIO], None]
"""Gets each retrieved DICOM file, from its start. The file is gone when the call returns."""


class ArchiveUnavailable(CxrError):
    """The archive cannot be reached, or does not let us in. Other requests would fail too."""


class RetrievalFailed(CxrError):
    """The archive refused one query, or did not deliver one object. Others may still work."""


@dataclass(frozen=True)
class Answers:
    matches: list[Dataset]
    is_capped: bool = False
    """Whether the archive said that it has more. Many cap their answers without saying so."""


class Client(Protocol):
    def find(self, level: Level, keys: Keys) -> Answers: ...

    def retrieve(self, level: Level, keys: Keys, scratch: "Scratch", on_file: OnFile) -> None:
        """Retrieve the series or image that these UIDs name."""

    def way_to_retrieve(self) -> str:
        """Name the service by which images come, for an administrator."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Scratch:
    """Where an object lies while it arrives, and how large it may be."""

    folder: Path
    max_object_mb: int


class Download(DataSetSink):
    """One object on its way from the archive, in a file without a name, so that a crash leaves nothing behind."""

    def __init__(self, scratch: Scratch, start: bytes = b"") -> None:
        super().__init__()
        self._limit_mb, self._trouble = scratch.max_object_mb, ""
        self._size = 0
        self._file: Any = None
        try:
            self._file = tempfile.TemporaryFile(buffering=1 << 20, dir=scratch.folder)  # noqa: SIM115 - see `discard`
        except OSError as error:
            self._trouble = f"cannot write to {scratch.folder}: {error.strerror}"
        self.write(start)

    def write(self, data: Any) -> int:
        """Write a piece. Trouble is kept for `hand_over`, since the transfer has to run to its end."""
        if self._file and not self._trouble:
            try:
                self._file.write(data)
            except OSError as error:
                self._trouble = f"cannot write the object: {error.strerror}"
            self._size += len(data)
            if self._size > self._limit_mb << 20:
                self._trouble = f"the object is over the limit of {self._limit_mb} MB"
        return len(data)

    def hand_over(self, on_file: OnFile) -> None:
        try:
            if self._trouble or self._file is None:
                raise RetrievalFailed(self._trouble)
            self._rewind(self._file)
            on_file(self._file)
        finally:
            self.discard()

    def discard(self) -> None:
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):  # Closing writes what is left in the buffer.
                file.close()

    @staticmethod
    def _rewind(file: BinaryIO) -> None:
        try:
            file.seek(0)
        except OSError as error:
            raise RetrievalFailed(f"cannot write the object: {error.strerror}") from error
