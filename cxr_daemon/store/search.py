"""The index of search terms. The worklist uses a study's present terms, and the audit trail its former ones too."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from cxr_daemon.domain.orders import Order
from cxr_daemon.domain.search import readings, terms
from cxr_daemon.store.database import Database, Transaction, dialect_insert
from cxr_daemon.store.schema import former_terms, images, search_terms
from cxr_daemon.store.serialising import load_header

MAX_MATCHES = 500

_ADD = search_terms.insert()


@dataclass(frozen=True)
class Matches:
    study_ids: frozenset[int]
    truncated: bool
    """Whether more studies match than were looked at."""


def add(transaction: Transaction, study_id: int, order: Order) -> None:
    """Make a new study findable."""
    if found := _terms_of(order):
        transaction.execute(_ADD, [{"term": term, "study_id": study_id} for term in found])


def replace(transaction: Transaction, study_id: int, order: Order) -> None:
    """Make a study findable by its order's present details, and keep its earlier terms for the audit trail."""
    ours = search_terms.c.study_id == study_id
    earlier = set(transaction.scalars(sa.select(search_terms.c.term).where(ours)))
    if earlier - _terms_of(order):
        keep = dialect_insert(transaction.dialect.name, former_terms).on_conflict_do_nothing()
        transaction.execute(keep, [{"term": term, "study_id": study_id} for term in earlier])
    transaction.execute(search_terms.delete().where(ours))
    add(transaction, study_id, order)


def present(database: Database, typed: str) -> Matches:
    """Find the studies in whose name, patient ID or accession number each typed word begins a word."""
    return _search(database, typed, [search_terms], kinds=[True, False])


def present_or_former(database: Database, typed: str) -> Matches:
    """Find studies by any identity that they have had. Beginnings count only if no study has the whole words."""
    tables = [search_terms, former_terms]
    whole = _search(database, typed, tables, kinds=[True])
    if whole.study_ids:
        return whole
    return _search(database, typed, tables, kinds=[False])


def terms_of_patient(database: Database, patient_id: str, study_ids: sa.Select[tuple[int]]) -> set[str]:
    """Return every term that a patient's studies have or had, and those of the patient's images that are in none."""
    queries = [sa.select(table.c.term).where(table.c.study_id.in_(study_ids)) for table in (search_terms, former_terms)]
    found = {row.term for row in database.rows(sa.union(*queries))} | terms("", patient_id)
    for row in database.rows(sa.select(images.c.header).where(images.c.patient_id == patient_id)):
        header = load_header(row.header)
        found |= terms(header.patient_name, header.accession)
    return found


def _terms_of(order: Order) -> set[str]:
    return terms(order.details.patient_name, order.details.patient_id, order.accession)


def _search(database: Database, typed: str, tables: Collection[sa.Table], kinds: Collection[bool]) -> Matches:
    """Search for whole words, for beginnings or for both. Each has its own limit, so neither crowds out the other."""
    found = [
        _study_ids(database, table, reading, is_whole)
        for table in tables
        for reading in readings(typed)
        for is_whole in kinds
    ]
    return Matches(frozenset().union(*found), any(len(ids) >= MAX_MATCHES for ids in found))


def _study_ids(database: Database, table: sa.Table, reading: tuple[str, ...], is_whole: bool) -> list[int]:
    """Walk the index for the reading's rarest word, and check the other words for each study."""
    rarest, *others = reading
    if others:
        rarest, *others = sorted(reading, key=lambda word: _frequency(database, table, word, is_whole))
    other = table.alias()
    rest = [sa.exists().where(other.c.study_id == table.c.study_id, _is(other, word, is_whole)) for word in others]
    query = sa.select(table.c.study_id).where(_is(table, rarest, is_whole), *rest)
    newest = query.order_by(table.c.term.desc(), table.c.study_id.desc()).limit(MAX_MATCHES)
    return [row.study_id for row in database.rows(newest)]


def _frequency(database: Database, table: sa.Table, word: str, is_whole: bool) -> int:
    some = sa.select(table.c.study_id).where(_is(table, word, is_whole)).limit(20_000)
    return database.value(sa.select(sa.func.count()).select_from(some.subquery()))


def _is(table: sa.FromClause, word: str, is_whole: bool) -> sa.ColumnElement[bool]:
    if is_whole:
        return table.c.term == word
    return (table.c.term >= word) & (table.c.term < word + "\U0010ffff")
