"""Fetching from the archive what the daemon has missed."""

import re
from datetime import datetime, timedelta
from typing import Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile, audit, site
from cxr_daemon.errors import CxrError

app = typer.Typer()

_UNITS = {"m": timedelta(minutes=1), "h": timedelta(hours=1), "d": timedelta(days=1)}
_LONGEST = timedelta(days=31)


@app.command()
def catch_up(
    since: Annotated[str, typer.Option(help="How far back to look: such as 30m, 3h or 1d.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Fetch the archive's recent chest X-rays that have no result here."""
    import threading

    from cxr_daemon import logs
    from cxr_daemon.retrieval import catch_up as retrieval
    from cxr_daemon.retrieval.fetcher import Fetcher
    from cxr_daemon.store.opening import is_served

    start = datetime.now() - _duration(since)
    logs.configure("error")
    with site(config, create=True) as (settings, database, spool), Fetcher(database, spool, settings) as fetcher:
        audit(database, "catch_up", f"since {start:%Y-%m-%d %H:%M}")
        found = retrieval.catch_up(fetcher, start, threading.Event(), look_again=True)
    print(f"The archive has {found.studies} studies since {start:%Y-%m-%d %H:%M}. Fetched {found.fetched} images.")
    if found.fetched and not is_served(settings):
        print("The daemon is not running. It analyses them when it starts.")
    if found.trouble:
        raise CxrError(found.trouble)


def _duration(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([mhd])", text.strip().lower())
    if not match:
        raise CxrError(f"--since {text!r} is not a number with m, h or d, such as 30m, 3h or 1d")
    duration = float(match[1]) * _UNITS[match[2]]
    if duration > _LONGEST:
        raise CxrError("--since may be at most 31d, because what is fetched is reported; for older studies run a pilot")
    return duration
