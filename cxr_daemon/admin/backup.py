"""Backing a site up, restoring it, and moving it to PostgreSQL."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.store import copying
from cxr_daemon.store.database import SQLITE_FILE, Database
from cxr_daemon.store.opening import exclusive, make_empty_folder, make_folder, migrate, open_store
from cxr_daemon.store.removal import spooled_files
from cxr_daemon.store.spool import Spool, sync

_UNFINISHED = f"{SQLITE_FILE}.unfinished"


def back_up(config: Config, folder: Path) -> int:
    """Safe while the daemon runs. The database gets its name last, which marks the backup as whole."""
    with open_store(config, create=False) as (database, spool), _as_store_error(folder):
        make_empty_folder(folder)
        copying.snapshot(database, folder / _UNFINISHED)
        with contextlib.closing(Database.sqlite(folder / _UNFINISHED)) as copy:
            count = _copy_files(spooled_files(copy), spool, Spool(folder))
        sync(folder / _UNFINISHED)
        (folder / _UNFINISHED).rename(folder / SQLITE_FILE)
        sync(folder)
    return count


def restore(config: Config, folder: Path) -> int:
    """Only into an empty site: what a site took in after the backup must not be overwritten."""
    copying.check_integrity(folder / SQLITE_FILE)
    with exclusive(config), open_store(config) as (database, spool), _as_store_error(config.data_dir):
        if not copying.is_empty(database):
            raise StoreError(
                f"this site holds data; move {config.data_dir} aside, or use an empty database, and restore again"
            )
        with tempfile.TemporaryDirectory(dir=config.data_dir) as scratch:
            shutil.copyfile(folder / SQLITE_FILE, Path(scratch, SQLITE_FILE))
            with contextlib.closing(Database.sqlite(Path(scratch, SQLITE_FILE))) as source:
                migrate(source, Path(scratch))
                _copy_files(spooled_files(source), Spool(folder), spool)
                return copying.copy_into(source, database)["images"]


def move_to_postgres(config: Config) -> dict[str, int]:
    if not config.database_url:
        raise ConfigError("set database_url in the configuration first")
    old = config.model_copy(update={"database_url": None})
    with exclusive(old):
        with open_store(old, create=False) as (source, _), contextlib.closing(Database.of(config)) as target:
            migrate(target, config.data_dir / "backups")
            counts = copying.copy_into(source, target)
        make_folder(config.data_dir / "backups")
        (config.data_dir / SQLITE_FILE).rename(config.data_dir / "backups" / "before-postgres.sqlite")
    return counts


def _copy_files(names: list[str], source: Spool, target: Spool) -> int:
    count = 0
    for name in names:
        make_folder(target.path(name).parent)
        with contextlib.suppress(FileNotFoundError):  # retention may have taken it since the snapshot
            shutil.copyfile(source.path(name), target.path(name))
            sync(target.path(name), target.path(name).parent, target.root)
            count += 1
    return count


@contextlib.contextmanager
def _as_store_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot copy to {folder}: {error}") from error
