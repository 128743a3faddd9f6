"""The rows of format 0001 are found by plain spellings, and its audit trail by patient."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from cxr_daemon.store import audit_trail, images, search
from cxr_daemon.store.database import SQLITE_FILE
from cxr_daemon.store.opening import open_store
from tests.support.bench import configuration

RENAME = """
UPDATE images SET header = json_set(header, '$.patient_name', 'Sørensen^Zoë') WHERE id = 1;
UPDATE search_terms SET term = 'sørensen' WHERE term = 'muller';
"""
CORRECTED = """
UPDATE images SET study_id = 1, withdrawn = 1 WHERE id = 2;
INSERT INTO search_terms VALUES ('wrong', 1);
"""


@pytest.mark.parametrize("correction", ["", CORRECTED])
def test_old_rows_are_found(tmp_path, correction):
    with contextlib.closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as connection:
        connection.executescript(Path(__file__).with_name("format-0001.sql").read_text("utf-8") + RENAME + correction)
    with open_store(configuration(data_dir=str(tmp_path))) as (database, _):
        for typed in ("Sorensen", "Sørensen zoe", "soerensen", "flagged1"):
            assert search.present(database, typed).study_ids == {1}
        assert not search.present(database, "wrong").study_ids
        subjects, _ = audit_trail.find_subjects(database, "wrong" if correction else "sorensen")
        (entry,) = audit_trail.entries(database, audit_trail.Filter(subjects), None, 9)
        assert (entry.user_name, entry.action) == ("ada", "view")


def test_a_study_whose_deciding_image_retention_has_just_removed_is_migrated(tmp_path):
    half_removed = "PRAGMA foreign_keys = ON; UPDATE images SET study_id = 1; DELETE FROM images WHERE id = 1;"
    with contextlib.closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as connection:
        connection.executescript(Path(__file__).with_name("format-0001.sql").read_text("utf-8") + half_removed)
    with open_store(configuration(data_dir=str(tmp_path))) as (database, _):
        assert images.get(database, 2).study_id == 1
