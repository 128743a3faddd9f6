"""What a pilot has scored so far, in a file that lets it resume."""

import contextlib
import fcntl
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter, ValidationError

from cxr_daemon.domain.thresholds import Traits
from cxr_daemon.errors import StoreError
from cxr_daemon.quality.validation.cases import Scoring

FILE = ".progress.jsonl"


@dataclass(frozen=True)
class ScoredStudy:
    key: str
    """A digest of the accession number and of every setting that shaped the result."""
    scoring: Scoring
    traits: Traits
    patient: str
    """Four hexadecimal digits: enough to keep a patient's studies in one fold, and too few to tell who it is."""
    taken: float | None


_LINE = TypeAdapter(ScoredStudy)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


class Progress:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.studies: dict[str, ScoredStudy] = {}
        file.seek(0)
        for line in file:
            with contextlib.suppress(ValidationError):  # a kill may have cut the last line short
                study = _LINE.validate_json(line)
                self.studies[study.key] = study

    def add(self, study: ScoredStudy) -> None:
        self._file.write(b"\n" + _LINE.dump_json(study))
        self._file.flush()
        self.studies[study.key] = study


@contextlib.contextmanager
def open_progress(folder: Path) -> Iterator[Progress]:
    """Open a folder's progress, and hold it against a second pilot."""
    with (folder / FILE).open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise StoreError(f"another pilot is running in {folder}") from error
        yield Progress(file)
