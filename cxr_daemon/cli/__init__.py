"""The `cxr-daemon` command. Each command imports what it needs when it runs, which keeps --help quick."""

import os
import sys
from typing import Annotated

import typer

from cxr_daemon import __version__
from cxr_daemon.cli import analyze, archive, operate, pilot, quality, rollback, run, site, status, thresholds, users
from cxr_daemon.errors import CxrError

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for module in (run, analyze, status, operate, archive, site, rollback, pilot, quality):
    app.add_typer(module.app)
app.add_typer(thresholds.app, name="thresholds")
app.add_typer(users.app, name="user")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"cxr-daemon {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Chest X-ray triage: DICOM in, Structured Reports and HL7 out. For research and evaluation."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's matrices here are tiny; its pool would only spin
    try:
        app(prog_name="cxr-daemon")
    except CxrError as error:
        sys.exit(f"cxr-daemon: {error}")
