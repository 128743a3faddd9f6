"""The received files: `spool/<day>/<random>.dcm` in the data folder."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path


class Spool:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.root = data_dir / "spool"
        self._synced_day = ""

    def new_name(self) -> str:
        day = time.strftime("%Y%m%d", time.gmtime())
        if day != self._synced_day or not (self.root / day).is_dir():
            (self.root / day).mkdir(mode=0o700, parents=True, exist_ok=True)
            sync(self.root, self.root.parent)
            self._synced_day = day
        return f"{day}/{uuid.uuid4().hex}.dcm"

    def path(self, name: str) -> Path:
        return self.root / name

    def remove(self, name: str | None) -> None:
        """Remove a file. One that cannot be removed now is found later as an orphan."""
        if name:
            with contextlib.suppress(OSError):
                self.path(name).unlink()

    def uncache(self, name: str | None) -> None:
        """Drop a file from the page cache. It is seldom read again, and would push out the database's pages."""
        with contextlib.suppress(OSError, AttributeError), self.path(name or "").open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def days(self) -> Iterator[Path]:
        return (folder for folder in sorted(self.root.glob("[0-9]" * 8)) if folder.is_dir())

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
