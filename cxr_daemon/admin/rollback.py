"""Rolling back the last upgrade: the program that deploy/install.sh replaced, and the database that it migrated."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.store import accounts, copying, downgrading
from cxr_daemon.store.database import Database
from cxr_daemon.store.downgrading import Losses
from cxr_daemon.store.opening import (
    ROLLBACK_PREFIX,
    exclusive,
    format_note,
    format_of,
    is_served,
    known_formats,
    make_folder,
    upgrade_copies,
)
from cxr_daemon.store.spool import Spool

_UNIT = "cxr-daemon.service"
_LOAD_CONFIG = """
import sys, pathlib
from cxr_daemon.config.loading import load_config
from cxr_daemon.inference import Bundle
try:
    config = load_config(pathlib.Path(sys.argv[1]))
    for folder in (config.model.bundle, config.model.candidate):
        if folder and "analyse" in config.roles:
            Bundle.load(folder)
except Exception as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class Plan:
    release: Path | None
    """The release to go back to. None if deploy/install.sh did not install this one."""
    copy: Path | None = None
    """The copy of the database to go back to. None if the upgrade left its format alone."""
    losses: Losses | None = None


def previous_release(prefix: Path) -> Path | None:
    """Return the release that was current before the one that is installed at `prefix`."""
    home = prefix.resolve().parent.parent
    if (home / "current").resolve() != prefix.resolve():
        return None
    if not (home / "previous").exists():
        raise StoreError(f"there is no earlier release in {home}")
    return (home / "previous").resolve()


def plan(config: Config, config_path: Path, release: Path | None) -> Plan:
    """Work out what a rollback would do, and change nothing."""
    if release:
        _check_config(release, config_path)
    with _as_site_owner(config):
        if not config.has_site:
            raise StoreError(f"there is no database in {config.data_dir}, or this user cannot read it")
        with contextlib.closing(Database.of(config)) as database:
            present = format_of(database)
            if release and (present is None or present in _formats_of(release)):
                return Plan(release)
            if note := format_note(database):
                raise StoreError(
                    f"there is nothing to roll back: the database is not yet in this release's format ({note})"
                )
            copy = _last_copy(config, release)
            with contextlib.closing(Database.sqlite(copy)) as earlier:
                return Plan(release, copy, downgrading.losses(database, earlier, copy.stat().st_mtime))


def roll_back(config: Config, wanted: Plan, user: str) -> Path | None:
    """Carry a plan out. Returns the folder that holds what was lost, if the database went back."""
    if wanted.release and not os.access(wanted.release.parent.parent, os.W_OK):
        raise StoreError(f"this user cannot change {wanted.release.parent.parent}; run it with sudo")
    kept = None
    with _as_site_owner(config):
        if is_served(config):
            raise StoreError("the daemon is running; stop it first: systemctl stop cxr-daemon")
        with exclusive(config), contextlib.closing(Database.of(config)) as database:
            if wanted.copy:
                kept = _restore_copy(database, config, wanted.copy)
            if format_of(database):
                names = (path.name for path in (wanted.release, wanted.copy) if path)
                accounts.record(database, user, "local", "rollback", f"to {', '.join(names)}")
    if wanted.release:
        _make_current(wanted.release)
    return kept


def _make_current(release: Path) -> None:
    """Switch to the previous release, and to the service unit that install.sh kept with it."""
    home = release.parent.parent
    try:
        (home / "previous").replace(home / "current")
        if (release / _UNIT).exists():
            shutil.copyfile(release / _UNIT, home.parent.parent / "etc/systemd/system" / _UNIT)
    except OSError as error:
        raise StoreError(f"the database is ready for {release}, but switching to it failed: {error}") from error


def _restore_copy(database: Database, config: Config, copy: Path) -> Path:
    downgrading.refuse_if_shared(database)
    copying.check_integrity(copy)
    spool = Spool(config.data_dir)
    kept = config.data_dir / "backups" / f"{ROLLBACK_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}"
    make_folder(kept / "images")
    try:
        copying.snapshot(database, kept / "database.sqlite")
        with tempfile.TemporaryDirectory(dir=config.data_dir) as scratch:
            working = Path(shutil.copy(copy, scratch))
            with contextlib.closing(Database.sqlite(working)) as earlier:
                newer_files = downgrading.spooled_since(database, earlier)
                downgrading.downgrade(database, earlier, _format_in_name(copy), spool)
        for name in newer_files:  # the earlier release would remove them as orphans
            with contextlib.suppress(FileNotFoundError):
                shutil.move(spool.path(name), kept / "images" / Path(name).name)
        copy.rename(kept / copy.name)  # what the site stores from now on must not be rolled back to it again
    except OSError as error:
        raise StoreError(f"cannot roll back in {config.data_dir}: {error}") from error
    return kept


def _last_copy(config: Config, release: Path | None) -> Path:
    copies = [copy for copy in upgrade_copies(config.data_dir) if copy.name.startswith("format-")]
    if release:
        copies = [copy for copy in copies if _format_in_name(copy) in _formats_of(release)]
    if not copies:
        raise StoreError(
            f"there is no copy from before a migration in {config.data_dir / 'backups'}. Retention and `erase` "
            "remove it, and of several hosts only the one that migrated has it. Otherwise restore a backup"
        )
    return copies[-1]


def _format_in_name(copy: Path) -> str:
    return copy.name.split("-")[1]


def _formats_of(release: Path) -> list[str]:
    return [
        name
        for folder in release.glob("lib/*/site-packages/cxr_daemon/store/migrations")
        for name in known_formats(folder)
    ]


def _check_config(release: Path, config_path: Path) -> None:
    """Have the earlier release read the configuration, and the bundles that it names."""
    command = [str(release / "bin" / "python"), "-I", "-c", _LOAD_CONFIG, str(config_path)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise StoreError(f"the earlier release cannot be run: {error}") from error
    if done.returncode:
        raise ConfigError(
            f"the earlier release refuses this configuration, so change that first: {done.stderr.strip()}"
        )


@contextlib.contextmanager
def _as_site_owner(config: Config) -> Iterator[None]:
    """Let root act as the data folder's owner for a while, so that it leaves no file that the service cannot open."""
    if os.geteuid() != 0 or not config.data_dir.exists():
        yield
        return
    owner, group = config.data_dir.stat(), os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
