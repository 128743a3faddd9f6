"""Where a pilot's images come from."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import UnusableImage
from cxr_daemon.pipeline.files import header_in
from cxr_daemon.retrieval.archive import Archive


class Source(Protocol):
    name: str

    def files(self, accession: str, scratch: Path) -> list[Path]:
        """Return the files of a study. Any that must be fetched are put in the empty folder `scratch`."""

    def close(self) -> None: ...


class ArchiveSource:
    """The configured archive. It raises RetrievalFailed for one study, and ArchiveUnavailable for all."""

    name = "the archive"

    def __init__(self, config: Config) -> None:
        self._archive = Archive(config)

    def files(self, accession: str, scratch: Path) -> list[Path]:
        files = []
        for study in self._archive.studies_with_accession(accession):
            scratch.mkdir(parents=True, exist_ok=True)
            files += self._archive.download(study, scratch)
        return files

    def close(self) -> None:
        self._archive.client.close()


class FolderSource:
    """Files on disk. One whose header gives no accession number goes by its own name, or by its folder's."""

    name = "the folder"

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            names = {path.stem, path.parent.name}
            with contextlib.suppress(UnusableImage, OSError):
                if (header := header_in(path)) and header.accession:
                    names = {header.accession}
            for name in names:
                self._files[name].append(path)

    def files(self, accession: str, scratch: Path) -> list[Path]:
        return self._files.get(accession, [])

    def close(self) -> None:
        pass
