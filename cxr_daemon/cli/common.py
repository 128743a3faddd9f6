"""What commands share: the configuration option, the store, and output."""

import contextlib
import json
import os
import pwd
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from cxr_daemon.config.settings import Config
    from cxr_daemon.store.database import Database
    from cxr_daemon.store.spool import Spool

T = TypeVar("T")

DEFAULT_CONFIG = Path("/etc/cxr-daemon/config.toml")

ConfigFile = Annotated[Path, typer.Option("--config", "-c", envvar="CXR_DAEMON_CONFIG", help="The configuration file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def site_config(path: Path) -> "Config":
    """Load a site's configuration.

    Root then becomes the owner of the data folder, so that it leaves no file there that the service cannot open.
    """
    from cxr_daemon.config.loading import load_config

    config = load_config(path)
    if os.geteuid() == 0 and config.data_dir.exists() and (folder := config.data_dir.stat()).st_uid:
        with contextlib.suppress(KeyError):
            os.environ["HOME"] = pwd.getpwuid(folder.st_uid).pw_dir
        os.setgroups([])
        os.setgid(folder.st_gid)
        os.setuid(folder.st_uid)
    return config


@contextlib.contextmanager
def site(path: Path, create: bool = False) -> Iterator[tuple["Config", "Database", "Spool"]]:
    from cxr_daemon.store.opening import open_store

    config = site_config(path)
    with open_store(config, create, on_progress=_report_migration) as (database, spool):
        yield config, database, spool


def _report_migration(progress: str) -> None:
    print(f"Migration: {progress}", file=sys.stderr)


def audit(database: "Database", action: str, detail: str = "") -> None:
    from cxr_daemon.store import accounts

    accounts.record(database, shell_user(), "local", action, detail)


def shell_user() -> str:
    """Name whoever runs this command, for the audit trail."""
    return f"shell:{os.environ.get('SUDO_USER') or os.environ.get('USER') or os.getuid()}"


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def with_progress(items: Iterable[T], total: int, title: str = "Analysing") -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, title, total, console=Console(stderr=True), transient=True)
