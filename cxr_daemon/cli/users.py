"""The worklist's local accounts."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile, audit, site
from cxr_daemon.errors import CxrError
from cxr_daemon.terminal import print_table

app = typer.Typer(help="Manage the worklist's accounts.", no_args_is_help=True)


class Role(StrEnum):
    READER = "reader"
    ADMIN = "admin"


@app.command()
def add(
    name: str,
    role: Annotated[Role | None, typer.Option(help="A new account is a reader unless this is given.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Make an account, or set its password anew. The password is asked for, or read from standard input."""
    from cxr_daemon.store import accounts
    from cxr_daemon.web.passwords import hash_password, user_name

    if not (name := user_name(name)):
        raise CxrError("a name is 1 to 64 letters, digits or . _ - @")
    with site(config, create=True) as (_, database, _spool):
        if sys.stdin.isatty():
            password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
        else:
            password = sys.stdin.readline().rstrip("\r\n")
        granted = role or getattr(accounts.user(database, name), "role", Role.READER)
        accounts.save_user(database, name, str(granted), hash_password(password))
        audit(database, "save_user", f"{name} as {granted}")
    print(f"{name} can sign in as {granted}.")


@app.command()
def remove(name: str, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove an account, and end its sessions and tokens."""
    from cxr_daemon.store import accounts
    from cxr_daemon.web.passwords import user_name

    with site(config) as (_, database, _spool):
        if not accounts.remove_user(database, user_name(name) or name):
            raise CxrError(f"there is no account {name!r}")
        audit(database, "remove_user", name)


@app.command("list")
def list_users(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the accounts."""
    from cxr_daemon.store import accounts

    with site(config) as (_, database, _spool):
        print_table(("Name", "Role"), accounts.all_users(database))


@app.command()
def token(
    name: str, days: Annotated[int, typer.Option(min=1, max=3650)] = 90, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Print a new API token with an account's role."""
    from cxr_daemon.store import accounts
    from cxr_daemon.web.passwords import user_name

    with site(config) as (_, database, _spool):
        if not (user := accounts.user(database, user_name(name))):
            raise CxrError(f"there is no account {name!r}")
        audit(database, "make_token", user.name)
        print(accounts.open_session(database, user.name, user.role, days * 86400, idles_out=False))
