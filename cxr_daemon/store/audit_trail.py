"""Reading the audit trail: who saw or did what, for which patient, and when. `accounts.record` writes it."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.audit import SEARCH, Kind, Subject, remark
from cxr_daemon.domain.identity import PatientDetails
from cxr_daemon.domain.search import is_match, readings, terms
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.store import search, serialising, unscored
from cxr_daemon.store.database import Database, in_chunks, unindexed
from cxr_daemon.store.schema import audit, audit_subjects, former_identities, former_terms, images, orders, studies


@dataclass(frozen=True)
class Entry:
    id: int
    at: float
    user_name: str
    address: str
    action: str
    detail: str


@dataclass(frozen=True)
class Filter:
    subjects: Collection[Subject] | None = None
    user_name: str = ""
    actions: Collection[str] = ()
    since: float | None = None
    until: float | None = None


@dataclass(frozen=True)
class Identity:
    """Whose a study or an image is now."""

    details: PatientDetails
    accession: str
    study_id: int | None
    """None for an ignored image."""
    former: list[tuple[float, PatientDetails]] = field(default_factory=list)
    """What the patient was called before, each with the time until which that held, oldest first."""

    def at(self, time: float) -> PatientDetails:
        """Return what the patient was called at an earlier time."""
        return next((details for ended_at, details in self.former if ended_at > time), self.details)


def entries(database: Database, wanted: Filter, before: int | None, limit: int) -> list[Entry]:
    """Return the newest entries that are older than the entry `before`."""
    is_narrowed = wanted.subjects is not None or bool(wanted.user_name)
    if len(wanted.actions) > 1 and not is_narrowed:  # The index is in order of time for one action only.
        each = (entries(database, replace(wanted, actions=[action]), before, limit) for action in wanted.actions)
        return heapq.nlargest(limit, itertools.chain(*each), key=lambda entry: (entry.at, entry.id))
    query = sa.select(audit)
    user_name: sa.ColumnElement[str] = audit.c.user_name
    action: sa.ColumnElement[str] = audit.c.action
    if wanted.subjects is not None:
        query = query.where(audit.c.id.in_(_naming(wanted.subjects)))
        user_name = unindexed(user_name)
    if is_narrowed:
        action = unindexed(action)
    if wanted.user_name:
        query = query.where(user_name.in_(_accounts_of(database, wanted.user_name)))
    if wanted.actions:
        query = query.where(action.in_(wanted.actions))
    if wanted.since is not None:
        query = query.where(audit.c.at >= wanted.since)
    if wanted.until is not None:
        query = query.where(audit.c.at < wanted.until)
    if before and (at := database.value(sa.select(audit.c.at).where(audit.c.id == before))) is not None:
        query = query.where(audit.c.at <= at, (audit.c.at < at) | (audit.c.id < before))
    elif before:
        query = query.where(audit.c.id < before)
    rows = database.rows(query.order_by(audit.c.at.desc(), audit.c.id.desc()).limit(limit))
    return [Entry(**row._mapping) for row in rows]


def find_subjects(database: Database, typed: str) -> tuple[set[Subject], bool]:
    """Return the studies and images that have or had an identity, and whether there are more than were looked at."""
    matches = search.present_or_former(database, typed)
    image_ids = set(unscored.find(database, Outcome.IGNORED, typed).image_ids)
    for table, column in ((images, images.c.id), (former_identities, former_identities.c.image_id)):
        query = sa.select(column).where(table.c.study_id.in_(matches.study_ids), column.is_not(None))
        image_ids.update(row[0] for row in database.rows(query))
    found = {Subject(Kind.STUDY, number) for number in matches.study_ids}
    return found | {Subject(Kind.IMAGE, number) for number in image_ids}, matches.truncated


def identities(database: Database, subjects: Collection[Subject]) -> dict[Subject, Identity]:
    """Say whose some studies and images are. Those that retention or an erasure has removed are left out."""
    filed, found = {}, {}
    study_ids = {number for kind, number in subjects if kind == Kind.STUDY}
    image_ids = [number for kind, number in subjects if kind == Kind.IMAGE]
    for row in _rows(database, sa.select(images.c.id, images.c.study_id, images.c.header), images.c.id, image_ids):
        if row.study_id:
            filed[Subject(Kind.IMAGE, row.id)] = row.study_id
        else:
            header = serialising.load_header(row.header)
            found[Subject(Kind.IMAGE, row.id)] = Identity(header.patient, header.accession, None)
    of_study = _identities_of_studies(database, study_ids | set(filed.values()))
    filed |= {Subject(Kind.STUDY, number): number for number in study_ids}
    return found | {subject: of_study[study_id] for subject, study_id in filed.items() if study_id in of_study}


def known_as(database: Database, user_names: Collection[str]) -> dict[str, str]:
    """Return the name that the provider last gave, for those of some accounts that use single sign-on."""
    found = {}
    for name in {name for name in user_names if name.startswith("sso:")}:
        query = sa.select(audit.c.detail).where(audit.c.user_name == name, unindexed(audit.c.action) == "known_as")
        if given := database.value(query.order_by(audit.c.at.desc()).limit(1)):
            found[name] = given
    return found


def has_done(database: Database, user_name: str, actions: Collection[str], study_id: int) -> bool:
    """Tell whether a user has done one of some things to a study."""
    return bool(entries(database, Filter([Subject(Kind.STUDY, study_id)], user_name, actions), None, 1))


def forget_searches(database: Database, their_terms: Collection[str]) -> None:
    """Remove what was typed from the searches that match a patient's terms. Who searched, and when, stays."""
    for row in database.rows(sa.select(audit.c.id, audit.c.detail).where(audit.c.action == SEARCH)):
        typed = remark(row.detail)
        if is_match(readings(typed), their_terms):
            numbers = row.detail.removesuffix(f": {typed}")
            database.change(audit.update().where(audit.c.id == row.id).values(detail=numbers))


def _naming(subjects: Collection[Subject]) -> sa.CompoundSelect[tuple[int]]:
    return sa.union_all(
        *(
            sa.select(audit_subjects.c.audit_id).where(
                audit_subjects.c.kind == kind,
                audit_subjects.c.number.in_([subject.number for subject in subjects if subject.kind == kind]),
            )
            for kind in Kind
        )
    )


def _accounts_of(database: Database, typed: str) -> list[str]:
    """Return the accounts that a typed name may mean: a local one, a shell's, or one of single sign-on."""
    given = sa.select(audit.c.user_name).where(
        audit.c.action == "known_as", sa.func.lower(audit.c.detail) == typed.lower()
    )
    names = {typed, typed.casefold(), f"shell:{typed}", *(row.user_name for row in database.rows(given.distinct()))}
    # With one name alone the index is already in order of time, so those that have no entry are left out.
    return [name for name in names if database.value(sa.select(sa.exists().where(audit.c.user_name == name)))]


def _identities_of_studies(database: Database, study_ids: Collection[int]) -> dict[int, Identity]:
    details = [orders.c[name] for name in ("patient", "patient_id", "issuer", "patient_name", "birth_date", "sex")]
    query = sa.select(studies.c.id, orders.c.accession, *details).join_from(studies, orders)
    rows = _rows(database, query, studies.c.id, study_ids)
    history = defaultdict(list)
    former = sa.select(former_identities).order_by(former_identities.c.id)
    for row in _rows(database, former, former_identities.c.patient, {row.patient for row in rows}):
        history[row.patient].append(row)
    had = defaultdict(set)
    changed = [row.id for row in rows if history[row.patient]]
    for row in _rows(database, sa.select(former_terms), former_terms.c.study_id, changed):
        had[row.study_id].add(row.term)
    found = {}
    for row in rows:
        # After a merge, the history has both patients' details, and a study had only those that it was found by.
        own = [each for each in history[row.patient] if each.study_id in (None, row.id)]
        own = [each for each in own if terms(each.patient_name, each.patient_id) <= had[row.id]]
        earlier = [(each.ended_at, serialising.load_details(each)) for each in own]
        found[row.id] = Identity(serialising.load_details(row), row.accession, row.id, earlier)
    return found


def _rows(database: Database, query: sa.Select[Any], column: sa.Column[int], numbers: Collection[int]) -> list[Any]:
    return [row for some in in_chunks(sorted(numbers)) for row in database.rows(query.where(column.in_(some)))]
