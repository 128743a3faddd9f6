"""Undoing an upgrade."""

import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile, shell_user

if TYPE_CHECKING:
    from cxr_daemon.admin.rollback import Plan

app = typer.Typer()


@app.command()
def rollback(
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Without this, only say what would be lost.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Go back to the release before the last upgrade, with its database."""
    from cxr_daemon.admin.rollback import plan, previous_release, roll_back
    from cxr_daemon.config.loading import load_config

    settings = load_config(config)
    wanted = plan(settings, config, previous_release(Path(sys.prefix)))
    _describe(wanted)
    if not yes:
        print("Nothing was changed. To go ahead, stop the daemon on every host and add --yes.")
        return
    if kept := roll_back(settings, wanted, shell_user()):
        print(f"The newer database and images are in {kept}.")
        print("Under release 0.2.0, retention and `erase` do not reach that folder: delete it soon.")
    if wanted.release:
        print("Rolled back. Start the daemon: systemctl daemon-reload && systemctl start cxr-daemon")
    else:
        print("Rolled back. Install the earlier release now: any command of this one migrates the database again.")


def _describe(wanted: "Plan") -> None:
    if wanted.release:
        print(f"The program goes back to {wanted.release}.")
    if not (wanted.copy and wanted.losses):
        print("The database stays as it is, and nothing is lost.")
        return
    copied = datetime.fromtimestamp(wanted.copy.stat().st_mtime)
    print(f"The database goes back to {copied:%Y-%m-%d %H:%M}, before it was migrated.")
    for name, count in wanted.losses.lost.items():
        print(f"Lost: {name}: {count:,}.")
    print("Lost as well: any read marks and reanalyses since then.")
    if wanted.losses.analysed_again:
        print(f"Analysed and reported again, as they were waiting then: {wanted.losses.analysed_again:,} images.")
    print("Accounts and the audit trail are kept, and no message that has gone out is sent again.")
