"""The daemon's screening, decoding and verdict, for files on disk."""

import contextlib
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cxr_daemon.domain.records import Header
from cxr_daemon.domain.thresholds import Rule, Traits, rule_for, traits_of
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool

if TYPE_CHECKING:
    from cxr_daemon.config.settings import Config
    from cxr_daemon.inference import Analyser

TraitsOf = Callable[[Path, Header | None], Traits]


@dataclass(frozen=True)
class Result:
    path: Path
    verdict: Verdict
    model: str
    header: Header | None


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each path, or for a folder the files under it that are not hidden. An unreadable folder is yielded."""
    for path in paths:
        try:
            inside = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
        except OSError:
            yield path
        else:
            yield from walk(entry for entry in inside if not _loops(entry))


def _loops(entry: Path) -> bool:
    return entry.is_symlink() and any(
        os.path.realpath(entry) == os.path.realpath(parent) for parent in entry.absolute().parents
    )


def _traits(_path: Path, header: Header | None) -> Traits:
    return traits_of(header or Header())


class FileAnalyser(contextlib.closing["FileAnalyser"]):
    """Its decoders start at once, while the caller and the model are still loading."""

    def __init__(self, files: int) -> None:
        super().__init__(self)
        self.decoders = DecoderPool(64, eager=min(files, 2))

    def analyse(self, config: "Config", paths: Iterable[Path], traits: TraitsOf = _traits) -> Iterator[Result]:
        """Yield results in the order of the paths, with only a few files in work at a time.

        The threshold rules of the configuration's site apply, each to the files whose `traits` it fits.
        """
        from cxr_daemon.pipeline.configured_threshold import for_command
        from cxr_daemon.pipeline.models import live_bundle, load_models

        self.decoders.set_limits(config.limits.max_pixels, config.limits.decode_timeout_s)
        bundle = live_bundle(config.model)
        site = for_command(config, bundle)
        if site.warning:
            logging.getLogger(__name__).warning(site.warning)
        models = load_models(config.model.model_copy(update={"candidate": None}), bundle, site.threshold)

        def rule_of(path: Path, header: Header | None) -> Rule | None:
            return rule_for(site.rules, traits(path, header))

        with ThreadPoolExecutor(models.workers) as pool:
            running: deque[Future[Result]] = deque()
            for path in paths:
                running.append(pool.submit(self._analyse, config, models.live, path, rule_of))
                if len(running) > 2 * models.workers:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def close(self) -> None:
        self.decoders.close()

    def _analyse(
        self, config: "Config", analyser: "Analyser", path: Path, rule_of: Callable[[Path, Header | None], Rule | None]
    ) -> Result:
        from cxr_daemon.intake.eligibility import screen, screen_date
        from cxr_daemon.pipeline.examination import examine, refusal

        header = None
        try:
            header = header_in(path)
            verdict = None
            if header:
                verdict = screen(header, config.eligibility) or screen_date(header, config.eligibility)
            if verdict is None:
                if path.stat().st_size > config.limits.max_object_mb << 20:
                    raise UnusableImage("too_large", f"the file is over the limit of {config.limits.max_object_mb} MB")
                rule = rule_of(path, header)
                verdict = examine(path, header, config.eligibility, self.decoders, analyser, rule=rule).verdict
        except UnusableImage as error:
            verdict = refusal(error)
        except OSError as error:
            verdict = Verdict(Outcome.NOT_ANALYSED, f"the file cannot be read: {error.strerror}", "file_error")
        return Result(path, verdict, analyser.bundle.id, header)


def header_in(path: Path) -> Header | None:
    """Read a file's header. A PNG or JPEG file has none."""
    from cxr_daemon.imaging.dicomfile import is_raster, read_header
    from cxr_daemon.intake.header import header_of

    if path.exists() and not (path.is_file() or path.is_dir()):
        raise UnusableImage("file_error", "it is not a regular file")
    if is_raster(path):
        return None
    with path.open("rb") as file:
        return header_of(read_header(file)[0])
