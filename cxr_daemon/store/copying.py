"""Copying a whole database while it is in use."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from cxr_daemon.errors import StoreError
from cxr_daemon.store import schema
from cxr_daemon.store.database import Database

_ROWS_AT_ONCE = 2000
_MESSAGES_AT_ONCE = 200


def snapshot(database: Database, target: Path) -> None:
    """Write one moment of either kind of database, in the format that it has, to a new SQLite file."""
    if database.is_sqlite:
        with database.read() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(target),))
        return
    with contextlib.closing(Database.sqlite(target)) as copy, copy.write() as writer, _frozen(database) as reader:
        for table in reflected(reader).sorted_tables:
            _as_in_sqlite(table).create(writer)
            _copy_rows_to_sqlite(table, reader, writer)


def copy_into(source: Database, target: Database) -> dict[str, int]:
    """Fill an empty database from another of the same format, in one transaction. Returns each table's rows."""
    with target.write() as writer:
        if not is_empty(target):
            raise StoreError("the target database is not empty")
        return fill(source, writer, schema.metadata)


def fill(source: Database, writer: sa.Connection, tables: sa.MetaData) -> dict[str, int]:
    """Replace the rows of some tables with those that another database has in them."""
    is_postgres = writer.dialect.name != "sqlite"
    with _frozen(source) as reader:
        if is_postgres:
            writer.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        counts = {}
        for table in reversed(tables.sorted_tables):
            writer.execute(table.delete())
        for table in tables.sorted_tables:
            counts[table.name] = _copy_rows(table, reader, writer)
            if is_postgres and table.autoincrement_column is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
    return counts


def reflected(connection: sa.Connection) -> sa.MetaData:
    """Describe the tables that a database has, in whatever format it is."""
    tables = sa.MetaData()
    tables.reflect(connection)
    for table in tables.tables.values():
        for column in table.columns:
            if isinstance(column.type, sa.JSON):
                column.type = sa.JSON(none_as_null=column.nullable or False)
    return tables


def is_empty(database: Database) -> bool:
    tables = (schema.images, schema.patients, schema.users)
    return not any(database.value(sa.select(sa.exists().select_from(table))) for table in tables)


def forget_files(database: Database, names: list[str]) -> None:
    """Note in a copy of the database that some spooled files are not in the copy of the spool."""
    if names:
        update = schema.images.update().where(schema.images.c.file == sa.bindparam("name")).values(file=None)
        with database.write() as transaction:
            transaction.execute(update, [{"name": name} for name in names])


def check_integrity(path: Path) -> None:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            answer = connection.execute("PRAGMA quick_check").fetchone()[0]
    except sqlite3.Error as error:
        answer = str(error)
    if answer != "ok":
        raise StoreError(f"{path} is damaged or missing: {answer}")


@contextlib.contextmanager
def _frozen(database: Database) -> Iterator[sa.Connection]:
    with database.read() as connection:
        if database.is_sqlite:
            connection.exec_driver_sql("BEGIN")
        else:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        yield connection


def _copy_rows(table: sa.Table, reader: sa.Connection, writer: sa.Connection) -> int:
    count = 0
    for rows in _batches(table, list(table.c), reader):
        writer.execute(table.insert(), [row._asdict() for row in rows])
        count += len(rows)
    return count


def _copy_rows_to_sqlite(table: sa.Table, reader: sa.Connection, writer: sa.Connection) -> None:
    """Copy rows as the drivers have them, which is several times quicker than parsing and writing each JSON value."""
    columns: list[sa.ColumnElement[Any]] = []
    for column in table.c:
        if isinstance(column.type, sa.JSON):
            columns.append(sa.cast(column, sa.Text))
        else:
            columns.append(column)
    insert = str(table.insert().values(dict.fromkeys(table.c.keys())).compile(writer))
    for rows in _batches(table, columns, reader):
        writer.exec_driver_sql(insert, list(map(tuple, rows)))


def _batches(
    table: sa.Table, columns: list[sa.ColumnElement[Any]], reader: sa.Connection
) -> Iterator[Sequence[sa.Row[Any]]]:
    query, size = sa.select(*columns), _ROWS_AT_ONCE
    if "merged_into" in table.c:  # A retired patient ID refers to the surviving one, which must be there first.
        query = query.order_by(table.c.merged_into.is_not(None))
    if "payload" in table.c:
        size = _MESSAGES_AT_ONCE
    return reader.execute(query.execution_options(yield_per=size)).partitions()


def _as_in_sqlite(table: sa.Table) -> sa.Table:
    """Give a table that was reflected from PostgreSQL the types and defaults that SQLite has for it."""
    for column in table.columns:
        if isinstance(column.type, sa.BigInteger):
            column.type = sa.Integer()
        elif isinstance(column.type, sa.Text):
            column.type = sa.Text()
        elif not isinstance(column.type, sa.JSON):
            column.type = column.type.as_generic()
        if column is table.autoincrement_column:
            column.server_default = None
            table.dialect_options["sqlite"]["autoincrement"] = True
    return table
