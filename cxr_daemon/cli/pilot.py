"""Trying the model on a site's past studies."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, AsJson, with_progress
from cxr_daemon.cli.quality import AnyConfig, Identify, Phrases, Sensitivity, give_out
from cxr_daemon.errors import CxrError

if TYPE_CHECKING:
    from cxr_daemon.config.settings import Config
    from cxr_daemon.quality.pilot.sources import Source

app = typer.Typer()

_PROGRESS_LINES = 20


@app.command()
def pilot(
    reports: Annotated[
        Path, typer.Argument(help="A CSV of accession numbers, with reports or labels.", readable=False)
    ],
    out: Annotated[Path, typer.Option(help="The folder for the report. Name it again to resume.")],
    images: Annotated[Path | None, typer.Option(help="Take the studies from this folder, and not [archive].")] = None,
    sensitivity: Sensitivity = 0.9,
    model: Annotated[Path | None, typer.Option(help="A bundle's folder, in place of the configured one.")] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 03/04/2026.", show_default=False)
    ] = None,
    identify: Identify = False,
    phrases: Phrases = None,
    config: AnyConfig = None,
    as_json: AsJson = False,
) -> None:
    """Score past studies, judge the model by their reports, and propose thresholds. Nothing is sent."""
    from cxr_daemon.cli.analyze import settings_for_files
    from cxr_daemon.quality.pilot.run import open_pilot
    from cxr_daemon.quality.pilot.table import read_entries
    from cxr_daemon.quality.reports import Labeller
    from cxr_daemon.quality.validation.report import require_scores, validate

    if config is None and os.access(DEFAULT_CONFIG, os.R_OK):
        config = DEFAULT_CONFIG
    settings = settings_for_files(config, {"bundle": model})
    entries, unused = read_entries(reports, Labeller(phrases or settings.quality.phrases), day_first)
    if settings.has_site:
        _give_way()
    with contextlib.closing(_source(settings, images, out)) as source, open_pilot(settings, source, out) as running:
        remaining = running.remaining(entries)
        _tell(f"{len(remaining):,} studies to score; {len(entries) - len(remaining):,} were scored before.")
        every = max(len(remaining) // _PROGRESS_LINES, 1)
        for done, _ in enumerate(with_progress(running.score(remaining), len(remaining)), start=1):
            if done % every == 0 and not sys.stderr.isatty():
                _tell(f"{done:,} of {len(remaining):,}")
        cases, unused = running.cases(entries), unused + running.unused
    require_scores(cases, unused)
    description = f"A pilot on {len(cases):,} past studies from {source.name}. A case's number is its row in the table."
    give_out(validate(description, cases, sensitivity, unused=unused), out, identify, as_json)


def _give_way() -> None:
    """Leave the processor to a live daemon. A priority counts only within a control group, so use few cores too."""
    os.nice(19)
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[-max(len(cores) // 4, 1) :])


def _source(settings: "Config", images: Path | None, out: Path) -> "Source":
    from cxr_daemon.pipeline.files import walk
    from cxr_daemon.quality.pilot.sources import ArchiveSource, FolderSource

    if images is None and settings.archive is None:
        raise CxrError("a pilot needs the studies: add --images FOLDER, or name a configuration that has an [archive]")
    if images is None:
        return ArchiveSource(settings)
    if not images.is_dir():
        raise CxrError(f"{images} is not a folder")
    files = [path for path in walk([images]) if not path.absolute().is_relative_to(out.absolute() / "missed")]
    return FolderSource(with_progress(files, len(files), "Reading headers"))


def _tell(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
