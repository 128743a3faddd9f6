"""Opening a store: its folder, its format, and who may use it."""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sa

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import StoreError
from cxr_daemon.store.database import SQLITE_FILE, Database
from cxr_daemon.store.spool import Spool

MIGRATIONS = Path(__file__).parent / "migrations"
ROLLBACK_PREFIX = "rolled-back-"
_MIGRATION_LOCK = 0x43585244

OnProgress = Callable[[str], None]
"""Is told in a few words what a migration does, at its start, before each of its steps and at its end."""


def _silent(_progress: str) -> None:
    pass


@contextlib.contextmanager
def open_store(
    config: Config, create: bool = True, is_held: bool = False, on_progress: OnProgress = _silent
) -> Iterator[tuple[Database, Spool]]:
    """Open the database, migrated to this release's format, and the spool.

    `is_held` says that the caller itself holds the site, by `exclusive`.
    """
    spool = Spool(config.data_dir)
    if not (create or config.database_url or os.path.exists(config.data_dir / SQLITE_FILE)):  # noqa: PTH110
        raise StoreError(f"there is no database in {config.data_dir}, or this user cannot read it")
    make_folder(config.data_dir, spool.root)
    if config.database_url and (config.data_dir / SQLITE_FILE).exists():
        raise StoreError(
            f"database_url is set, but {config.data_dir} holds an SQLite site: run `cxr-daemon move-to-postgres`"
        )
    with contextlib.closing(Database.of(config)) as database:
        if not is_held:
            _refuse_to_migrate_under_a_daemon(database, config)
        migrate(database, config.data_dir / "backups", on_progress=on_progress)
        yield database, spool


@contextlib.contextmanager
def hold_store(config: Config, on_progress: OnProgress = _silent) -> Iterator[tuple[Database, Spool]]:
    """Open the store and hold its folder, as a daemon does.

    Hosts on PostgreSQL share that hold, so each takes it only after the migration. One that finds the folder held
    before then knows that the earlier release still runs.
    """
    if config.database_url:
        with open_store(config, on_progress=on_progress) as store, exclusive(config):
            yield store
    else:
        with exclusive(config), open_store(config, is_held=True, on_progress=on_progress) as store:
            yield store


def open_untouched(config: Config) -> contextlib.AbstractContextManager[Database]:
    """Open the database as it is, without making or migrating it."""
    return contextlib.closing(Database.of(config))


def upgrade_copies(data_dir: Path) -> list[Path]:
    """Return the copies of the database that migrations and the move to PostgreSQL have left, oldest first."""
    return sorted((data_dir / "backups").glob("*.sqlite"), key=lambda path: path.stat().st_mtime)


def rollback_folders(data_dir: Path) -> list[Path]:
    """Return the folders in which rollbacks have kept the newer database and images."""
    return list((data_dir / "backups").glob(f"{ROLLBACK_PREFIX}*/"))


def make_folder(*folders: Path) -> None:
    """Make folders, and make everything that this process writes from here on private to its user."""
    os.umask(0o077)
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot make the folder {folder}: {error.strerror}") from error
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            raise StoreError(f"this user cannot write to {folder}")


def make_empty_folder(folder: Path) -> None:
    make_folder(folder)
    if any(folder.iterdir()):
        raise StoreError(f"{folder} is not empty; name a new folder")


def is_served(config: Config) -> bool:
    """Tell whether a daemon holds the data folder."""
    try:
        with exclusive(config.model_copy(update={"database_url": None})):
            return False
    except StoreError:
        return True


@contextlib.contextmanager
def exclusive(config: Config) -> Iterator[None]:
    """Hold an SQLite site against a second daemon, a restore or a move."""
    make_folder(config.data_dir)
    mode = fcntl.LOCK_EX
    if config.database_url:  # Hosts on PostgreSQL share the folder.
        mode = fcntl.LOCK_SH
    with (config.data_dir / "lock").open("a+") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise StoreError(f"another cxr-daemon is using {config.data_dir}; stop it first") from error
        yield


def migrate(
    database: Database, backups: Path, migrations: Path = MIGRATIONS, on_progress: OnProgress = _silent
) -> None:
    """Refuse a newer format untouched; back up an older one, then bring it up to date."""
    known = known_formats(migrations)
    with database.read() as connection:
        if _revision(connection, known) != known[-1]:
            _upgrade(database, backups, migrations, on_progress)
            if database.is_sqlite:  # The log has grown larger than the database.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        if database.is_sqlite:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")


def format_note(database: Database) -> str | None:
    """Say what `migrate` would do, or return None if it would do nothing."""
    known, revision = known_formats(MIGRATIONS), format_of(database)
    if revision is None:
        return "empty; its tables are made at the first start"
    if revision == known[-1]:
        return None
    return f"format {revision}; it is backed up and migrated at the next start"


def format_of(database: Database) -> str | None:
    """Return the format that a database is in, or None if it is empty."""
    with database.read() as connection:
        return _revision(connection, known_formats(MIGRATIONS))


def run_migrations(
    connection: sa.Connection, revision: str, migrations: Path = MIGRATIONS, on_progress: OnProgress = _silent
) -> None:
    import alembic.command
    import alembic.config

    settings = alembic.config.Config(attributes={"connection": connection, "on_progress": on_progress})
    settings.set_main_option("script_location", str(migrations).replace("%", "%%"))
    alembic.command.upgrade(settings, revision)


def known_formats(migrations: Path) -> list[str]:
    return sorted(script.name.partition("_")[0] for script in migrations.glob("versions/[0-9]*.py"))


def _refuse_to_migrate_under_a_daemon(database: Database, config: Config) -> None:
    """A daemon of the earlier release could not use the new format, and would refuse every image."""
    # The format is read again, since the holder may be a host of this release that has just migrated.
    if _is_outdated(database) and is_served(config) and _is_outdated(database):
        raise StoreError(
            "a daemon is using the database in an earlier release's format: stop it, on every host, and start it with "
            "this release. If you have, wait until it has migrated the database"
        )


def _is_outdated(database: Database) -> bool:
    return format_of(database) not in (None, known_formats(MIGRATIONS)[-1])


def _upgrade(database: Database, backups: Path, migrations: Path, on_progress: OnProgress) -> None:
    known, began = known_formats(migrations), time.monotonic()
    with database.write() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        revision = _revision(connection, known)
        if revision == known[-1]:  # Another host got there first.
            return
        if revision is None:  # A new database only gets its tables.
            run_migrations(connection, "head", migrations)
            return
        on_progress(f"copying the database in format {revision} to {backups}")
        _keep_copy(database, backups, revision)
        run_migrations(connection, "head", migrations, on_progress)
    on_progress(f"done in {time.monotonic() - began:.0f} s; the database is in format {known[-1]}")


def _keep_copy(database: Database, backups: Path, revision: str) -> None:
    from cxr_daemon.store.copying import snapshot

    make_folder(backups)
    try:
        snapshot(database, backups / f"format-{revision}-{time.strftime('%Y%m%d-%H%M%S')}.sqlite")
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"cannot back the database up to {backups}, so it was not migrated: {error}") from error


def _revision(connection: sa.Connection, known: list[str]) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if revision and revision not in known:
        raise StoreError(
            f"the database has format {revision}, from a newer release; this one knows up to {known[-1]}. "
            "It was left untouched: upgrade cxr-daemon, or restore a backup"
        )
    return revision
