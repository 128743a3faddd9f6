"""Connections, transactions, the clock and wake-ups: all that differs between SQLite and PostgreSQL."""

import contextlib
import sqlite3
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from cxr_daemon.batcher import Answer, Batcher
from cxr_daemon.config.settings import SQLITE_FILE, Config
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.store.wakeup import Wakeup

LOCK_TIMEOUT = 5
LEAST_SQLITE = (3, 34)
_MOST_IN_A_LIST = 500

_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 15_000,
    "client_encoding": "utf8",
    "prepare_threshold": None,  # Behind a pooler, the next transaction may run on another server connection.
}
# A host that freezes inside a transaction must let go of its rows. These are set for each transaction, because
# PgBouncer refuses them as start-up options.
_POSTGRES_SETTINGS = (
    "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s'; "
    "SET LOCAL synchronous_commit = on"
)

Transaction = sa.Connection
"""What `Database.write` yields. Code outside the store only hands it back to the store's functions."""


class _Now(sa.sql.expression.FunctionElement[float]):
    type = sa.Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _now_in_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(_Now, "postgresql")
def _now_in_postgres(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


NOW = _Now()
_LOCK_NUMBER = sa.func.hashtextextended(sa.bindparam("name", type_=sa.Text), 0)
_LOCK = sa.select(sa.func.pg_advisory_xact_lock(_LOCK_NUMBER))
_LOCK_SHARED = sa.select(sa.func.pg_advisory_xact_lock_shared(_LOCK_NUMBER))


class Database:
    def __init__(self, url: sa.URL) -> None:
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.wakeups: defaultdict[str, Wakeup] = defaultdict(Wakeup)
        self._turn = threading.Lock()
        self._writer: sa.Connection | None = None
        self._batcher = Batcher(self._write_batch)
        self._id = uuid.uuid4().hex
        options = _POSTGRES_OPTIONS
        if self.is_sqlite:
            if sqlite3.sqlite_version_info < LEAST_SQLITE:
                raise StoreError(f"this Python has SQLite {sqlite3.sqlite_version}; use 3.34 or later, or PostgreSQL")
            options = {"timeout": LOCK_TIMEOUT, "isolation_level": None}
        try:
            self.engine = sa.create_engine(
                url,
                connect_args=options,
                hide_parameters=True,
                pool_pre_ping=not self.is_sqlite,
                pool_size=8,
                max_overflow=16,
                pool_timeout=10,
                pool_use_lifo=True,
            )
        except ImportError as error:
            raise ConfigError("database_url needs the 'postgres' extra: see docs/install.md") from error
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)

    @classmethod
    def of(cls, config: Config) -> "Database":
        if not config.database_url:
            return cls.sqlite(config.data_dir / SQLITE_FILE)
        try:
            url = sa.make_url(config.database_url).set(drivername="postgresql+psycopg")
        except (sa.exc.ArgumentError, ValueError) as error:
            raise ConfigError("database_url is not a valid URL") from error
        if config.database_password:
            url = url.set(password=config.database_password.read())
        return cls(url)

    @classmethod
    def sqlite(cls, path: Path) -> "Database":
        return cls(sa.URL.create("sqlite", database=str(path)))

    @contextlib.contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with _translating_errors(), self.engine.connect() as connection:
            yield connection

    @contextlib.contextmanager
    def write(self) -> Iterator[Transaction]:
        """Open a transaction that is on disk when the block ends."""
        begin = self._begin_in_sqlite if self.is_sqlite else self._begin_in_postgres
        with _translating_errors(), begin() as connection:
            connection.info["topics"] = topics = set[str]()
            yield connection
            if topics and not self.is_sqlite:
                notices = (sa.func.pg_notify("cxr_daemon", f"{self._id} {topic}") for topic in topics)
                connection.execute(sa.select(*notices))
            connection.commit()
        for topic in topics:
            self.wakeups[topic].notify()

    def write_together(self, work: Callable[[Transaction], Answer]) -> Answer:
        """Do a short piece of work as `write` would, but share one sync with other threads that wait to write.

        The work may be rolled back and run again, so it must be safe to repeat. PostgreSQL shares syncs by itself.
        """
        if self.is_sqlite:
            return self._batcher.call(work)
        with self.write() as transaction:
            return work(transaction)

    def rows(self, statement: sa.Executable) -> list[Any]:
        with self.read() as connection:
            return list(connection.execute(statement))

    def value(self, statement: sa.Executable, **parameters: Any) -> Any:
        with self.read() as connection:
            return connection.scalar(statement, parameters)

    def change(self, statement: sa.Executable) -> int:
        with self.write() as connection:
            return connection.execute(statement).rowcount

    def now(self) -> float:
        return self.value(sa.select(NOW))

    def wake_all(self) -> None:
        for wakeup in list(self.wakeups.values()):
            wakeup.notify_all()

    def relay_notifications(self, stop: threading.Event) -> None:
        """Wake this host's workers when other hosts commit work, until `stop`. This is for PostgreSQL."""
        import psycopg

        while not stop.is_set():
            with contextlib.suppress(StoreError, psycopg.Error), self.read() as connection:
                driver: Any = connection.connection.driver_connection
                try:
                    driver.autocommit = True
                    driver.execute("LISTEN cxr_daemon")
                    self.wake_all()
                    while not stop.is_set():
                        for notice in driver.notifies(timeout=1):
                            sender, _, topic = notice.payload.partition(" ")
                            if sender != self._id:
                                self.wakeups[topic].notify()
                finally:
                    connection.invalidate()
            stop.wait(1)

    def close(self) -> None:
        if self._turn.acquire(blocking=False):  # Otherwise a thread still writes, and keeps its connection.
            if self._writer:
                self._writer.close()
            self._writer = None
            self._turn.release()
        self.engine.dispose()

    @contextlib.contextmanager
    def _begin_in_postgres(self) -> Iterator[Transaction]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql(_POSTGRES_SETTINGS)
            yield connection

    @contextlib.contextmanager
    def _begin_in_sqlite(self) -> Iterator[Transaction]:
        """Let this process's threads take turns, since SQLite's own wait would sleep in steps.

        They all write through one connection, whose cache of pages then stays valid.
        """
        if not self._turn.acquire(timeout=LOCK_TIMEOUT):
            raise StoreError("the database cannot be used: database is locked")
        try:
            writer = self._writer = self._writer or self.engine.connect()
            try:
                writer.exec_driver_sql("BEGIN IMMEDIATE")
                yield writer
            except BaseException:
                self._writer = None
                writer.close()  # This rolls back.
                raise
        finally:
            self._turn.release()

    def _write_batch(self, batch: Sequence[Callable[[Transaction], Any]]) -> list[Any]:
        """Give each piece of work's answer. One that raises an error must not cost the others theirs."""
        try:
            with self.write() as transaction:
                return [work(transaction) for work in batch]
        except Exception as error:  # noqa: BLE001 - whoever gave the work raises it
            if len(batch) == 1 or isinstance(error, StoreError):
                return [error] * len(batch)
        return [self._write_batch([work])[0] for work in batch]


@contextlib.contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except (sa.exc.DataError, sa.exc.IntegrityError):
        raise  # a fault of one row's, which waiting would not mend
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        cause = str(getattr(error, "orig", None) or "no connection is free").partition("\n")[0]
        raise StoreError(f"the database cannot be used: {cause}") from error


def wake(connection: sa.Connection, topic: str) -> None:
    """Wake a worker for `topic`, on every host, when this transaction commits."""
    connection.info["topics"].add(topic)


def lock(transaction: Transaction, name: str, shared: bool = False) -> None:
    """Keep other transactions that lock this name waiting until this one ends. SQLite has one writer in any case."""
    if transaction.dialect.name == "sqlite":
        return
    if shared:
        transaction.execute(_LOCK_SHARED, {"name": name})
    else:
        transaction.execute(_LOCK, {"name": name})


def unindexed(column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """Wrap a text column so that the planner cannot prefer its index to a more selective one."""
    return column.concat(sa.literal_column("''"))


def in_chunks(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Yield a list in parts that are short enough for an IN condition."""
    for start in range(0, len(values), _MOST_IN_A_LIST):
        yield values[start : start + _MOST_IN_A_LIST]


def insert(transaction: Transaction, statement: sa.Insert, values: dict[str, Any]) -> int:
    """Insert a row and return its id. This needs no RETURNING, which SQLite before 3.35 lacks."""
    key = transaction.execute(statement, values).inserted_primary_key
    assert key
    return key[0]


def upsert(connection: sa.Connection, table: sa.Table, values: dict[str, Any]) -> None:
    """Insert a row, or overwrite the one with its primary key."""
    statement = dialect_insert(connection.dialect.name, table).values(values)
    connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=values))


def upsert_all(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert whole rows, or overwrite those with their primary keys."""
    statement = dialect_insert(connection.dialect.name, table)
    values = dict(statement.excluded.items())
    if rows:
        connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=values), rows)


def dialect_insert(dialect: str, table: sa.Table) -> Any:
    return getattr(sa.dialects, dialect).insert(table)


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "journal_size_limit=33554432"):
        connection.execute(f"PRAGMA {pragma}")
