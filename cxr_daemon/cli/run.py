"""Running the daemon, the demo and Ray replicas."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile
from cxr_daemon.errors import CxrError

app = typer.Typer()


@app.command()
def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the daemon. SIGHUP reloads; SIGTERM drains and exits."""
    from cxr_daemon.runtime.service import serve

    status = 0
    try:
        serve(config)
    except CxrError as error:
        print(f"cxr-daemon: {error}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # all is drained; a thread that a hung receiver or GPU still holds must not delay the exit


@app.command()
def reload(pid: Annotated[int, typer.Argument(help="The daemon's process ID.", min=1)]) -> None:
    """Make a daemon reload, and fail if it refuses to."""
    from cxr_daemon.runtime.reloading import request_reload

    request_reload(pid)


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


@app.command()
def ray_deploy(
    token_file: Annotated[Path, typer.Option(help="Holds the token that daemons must show; a path on every node.")],
    replicas: Annotated[int, typer.Option(min=1, help="Each takes a GPU, if the cluster has any.")] = 2,
    cpus: Annotated[int, typer.Option(min=1, help="Cores for each replica.")] = 1,
    model: Annotated[Path | None, typer.Option(help="A bundle's folder on every node. Unset: the shipped one.")] = None,
    address: Annotated[str, typer.Option(help="The cluster's head.")] = "auto",
    host: Annotated[str, typer.Option(help="Where each node serves HTTP.")] = "127.0.0.1",
    port: int = 8000,
) -> None:
    """Put the model on a running Ray cluster."""
    try:
        from cxr_daemon.remote.deployment import Arguments, deploy
    except ImportError as error:
        raise CxrError("this needs the 'ray' extra: see docs/ray.md") from error

    arguments = Arguments(token_file.absolute(), model and model.absolute(), replicas, cpus)
    print(f"{deploy(arguments, address, host, port)} answer at http://{host}:{port}")
