"""Choosing a patient's previous frontal among the stored images, for the worklist and for the RIS alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image
from cxr_daemon.store import images, schema, worklist
from cxr_daemon.store.database import Database
from cxr_daemon.store.schema import orders, studies
from cxr_daemon.store.worklist import Entry

_SCORED = (
    sa.select(
        *(schema.images.c[name] for name in ("id", "study_uid", "study_date", "score")),
        schema.images.c.header["study_time"].as_string().label("study_time"),
        studies.c.order_id,
        orders.c.patient,
        orders.c.birth_date,
    )
    .select_from(orders.join(studies).join(schema.images, schema.images.c.study_id == studies.c.id))
    .where(schema.images.c.score.is_not(None), schema.images.c.withdrawal.is_(None))
)


def of_entries(database: Database, entries: Sequence[Entry]) -> dict[int, Image]:
    """Return the previous frontal of each study that has one, by the study's id."""
    by_patient = defaultdict(list)
    for row in database.rows(_SCORED.where(orders.c.patient.in_({entry.order.patient for entry in entries}))):
        by_patient[row.patient].append(row)
    chosen = {entry.study.id: _choose(by_patient[entry.order.patient], entry) for entry in entries}
    loaded = images.by_id(database, list(filter(None, chosen.values())))
    return {study_id: loaded[image_id] for study_id, image_id in chosen.items() if image_id in loaded}


def of_image(database: Database, image: Image) -> Image | None:
    """Return the previous frontal of one standing image, which need not be the one that decides its study."""
    assert image.study_id
    entries = [replace(entry, image=image) for entry in worklist.entries_of(database, [image.study_id])]
    return of_entries(database, entries).get(image.study_id)


def _choose(rows: Sequence[Any], entry: Entry) -> int | None:
    """Pick the image that the flag has been compared with, or else the deciding one of the latest earlier study."""
    compared = entry.image.prior
    if compared and any(row.id == compared.image_id for row in rows):
        return compared.image_id
    if earlier := [row for row in rows if _precedes(row, entry)]:
        return max(earlier, key=lambda row: (row.study_date, row.study_time or "", row.score)).id
    return None


def _precedes(row: Any, entry: Entry) -> bool:
    """Tell whether an image is known to be of an earlier examination than a study, and to be of the same person."""
    header, born = entry.image.header, entry.order.details.birth_date
    if row.order_id == entry.order.id or row.study_uid == header.study_uid or not row.study_date:
        return False
    if born and row.birth_date and born != row.birth_date:  # One of the two has a mistyped patient ID.
        return False
    if row.study_date == header.study_date:
        return bool(row.study_time and row.study_time < header.study_time)
    return row.study_date < (header.study_date or f"{date.fromtimestamp(entry.image.received_at):%Y%m%d}")
