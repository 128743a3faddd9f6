"""Running the daemon."""

from pathlib import Path
from typing import Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile

app = typer.Typer()


@app.command()
def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the daemon. SIGHUP reloads; SIGTERM drains and exits."""
    from cxr_daemon.service import serve

    serve(config)


@app.command()
def demo(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Your own DICOM, PNG or JPEG files, or folders.", exists=True)
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep running, and open the worklist, signed in.")] = False,
) -> None:
    """Send real radiographs through a daemon on loopback."""
    from cxr_daemon.demo.show import run

    run(paths or [], keep)
