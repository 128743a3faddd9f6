"""Backing a site up, restoring it, and moving it to PostgreSQL."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.store import copying, restoring
from cxr_daemon.store.database import SQLITE_FILE, Database
from cxr_daemon.store.opening import exclusive, hold_store, make_empty_folder, make_folder, migrate, open_store
from cxr_daemon.store.removal import spooled_files
from cxr_daemon.store.spool import Spool, sync

_UNFINISHED = f"{SQLITE_FILE}.unfinished"


def back_up(config: Config, folder: Path) -> int:
    """Copy a site, which may be running, and return the number of image files.

    The database gets its name last, which marks the backup as whole.
    """
    with open_store(config, create=False) as (database, spool), _as_store_error(folder):
        make_empty_folder(folder)
        copying.snapshot(database, folder / _UNFINISHED)
        with contextlib.closing(Database.sqlite(folder / _UNFINISHED)) as copy:
            names = spooled_files(copy)
            gone = _copy_files(names, spool, Spool(folder))
            copying.forget_files(copy, gone)
        sync(folder / _UNFINISHED)
        (folder / _UNFINISHED).rename(folder / SQLITE_FILE)
        sync(folder)
    return len(names) - len(gone)


@dataclass(frozen=True)
class Restored:
    images: int
    held: int
    """The messages and the waiting images whose delivery waits for a person."""


def restore(config: Config, folder: Path, send_backlog: bool = False, allow_missing: bool = False) -> Restored:
    """Fill an empty site from a backup. What was unsent at the backup is held, unless `send_backlog` is set."""
    copying.check_integrity(folder / SQLITE_FILE)
    with hold_store(config) as (database, spool), _as_store_error(config.data_dir):
        if not copying.is_empty(database):
            raise StoreError(
                f"this site holds data; move {config.data_dir} aside, or use an empty database, and restore again"
            )
        with tempfile.TemporaryDirectory(dir=config.data_dir) as scratch:
            shutil.copyfile(folder / SQLITE_FILE, Path(scratch, SQLITE_FILE))
            with contextlib.closing(Database.sqlite(Path(scratch, SQLITE_FILE))) as source:
                migrate(source, Path(scratch))
                names = spooled_files(source)
                if not allow_missing:
                    _require_files(names, folder)
                copying.forget_files(source, _copy_files(names, Spool(folder), spool))
                held = 0
                if not send_backlog:
                    held = restoring.hold_unfinished_work(source)
                return Restored(copying.copy_into(source, database)["images"], held)


def move_to_postgres(config: Config) -> dict[str, int]:
    if not config.database_url:
        raise ConfigError("set database_url in the configuration first")
    old = config.model_copy(update={"database_url": None})
    with exclusive(old):
        with (
            open_store(old, create=False, is_held=True) as (source, _),
            contextlib.closing(Database.of(config)) as target,
        ):
            migrate(target, config.data_dir / "backups")
            counts = copying.copy_into(source, target)
        make_folder(config.data_dir / "backups")
        (config.data_dir / SQLITE_FILE).rename(config.data_dir / "backups" / "before-postgres.sqlite").touch()
    return counts


def _require_files(names: list[str], folder: Path) -> None:
    missing = [name for name in names if not Spool(folder).path(name).is_file()]
    if missing:
        raise StoreError(
            f"the backup lacks {len(missing)} of its {len(names)} image files, such as spool/{missing[0]}, so nothing "
            "was restored. Copy the whole backup folder, or pass --without-missing-images"
        )


def _copy_files(names: list[str], source: Spool, target: Spool) -> list[str]:
    """Copy spooled files, and return the names of those that are not there."""
    gone = []
    for name in names:
        make_folder(target.path(name).parent)
        try:
            shutil.copyfile(source.path(name), target.path(name))
        except FileNotFoundError:  # Retention or a correction may have taken it since the snapshot.
            gone.append(name)
        else:
            sync(target.path(name), target.path(name).parent, target.root)
    return gone


@contextlib.contextmanager
def _as_store_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot copy to {folder}: {error}") from error
