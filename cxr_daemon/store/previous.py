"""Finding a patient's previous frontal among the stored images, whether it was reported or fetched as a prior."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from cxr_daemon.domain.orders import Image
from cxr_daemon.store import images, schema
from cxr_daemon.store.database import Database
from cxr_daemon.store.schema import orders, studies
from cxr_daemon.store.worklist import Entry

_SCORED = (
    sa.select(
        *(schema.images.c[name] for name in ("id", "study_id", "study_date", "received_at", "score")),
        schema.images.c.header["study_time"].as_string().label("study_time"),
        orders.c.patient,
        orders.c.birth_date,
    )
    .select_from(orders.join(studies).join(schema.images, schema.images.c.study_id == studies.c.id))
    .where(schema.images.c.score.is_not(None), schema.images.c.withdrawal.is_(None))
)


def of_entries(database: Database, entries: Sequence[Entry]) -> dict[int, Image]:
    """Return the deciding image of the patient's latest earlier study, by the id of each study that has one."""
    by_patient = defaultdict(list)
    for row in database.rows(_SCORED.where(orders.c.patient.in_({entry.order.patient for entry in entries}))):
        by_patient[row.patient].append(row)
    chosen = {}
    for entry in entries:
        if earlier := [row for row in by_patient[entry.order.patient] if _precedes(row, entry)]:
            chosen[entry.study.id] = max(earlier, key=lambda row: (row.study_date, row.study_time or "", row.score)).id
    loaded = images.by_id(database, list(chosen.values()))
    return {study_id: loaded[image_id] for study_id, image_id in chosen.items() if image_id in loaded}


def _precedes(row: Any, entry: Entry) -> bool:
    """Tell whether an image is known to be earlier than a study, and to be of the same person."""
    header, born = entry.image.header, entry.order.details.birth_date
    if row.study_id == entry.study.id or not (row.study_date and header.study_date):
        return False
    if born and row.birth_date and born != row.birth_date:  # One of the two has a mistyped patient ID.
        return False
    if row.study_date == header.study_date:
        return bool(row.study_time and row.study_time < header.study_time)
    return row.study_date < header.study_date
