"""What a release stored opens in every later one. Each released format keeps a dump in this folder, unchanged."""

import contextlib
import json
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cxr_daemon.admin.backup import back_up, restore
from cxr_daemon.errors import StoreError
from cxr_daemon.inference import Bundle
from cxr_daemon.store import accounts, images, jobs, opening, opinions, schema, worklist
from cxr_daemon.store.database import SQLITE_FILE, Database
from cxr_daemon.store.opening import open_store
from cxr_daemon.workflow.recorder import Ending, record
from tests.support.bench import FLAGGED, NOT_FLAGGED, Bench, configuration, header


def everything(database):
    return {
        table.name: database.rows(table.select().order_by(*table.primary_key))
        for table in schema.metadata.sorted_tables
    }


@pytest.mark.parametrize("dump", sorted(Path(__file__).parent.glob("format-*.sql")), ids=lambda path: path.stem)
def test_a_released_store_opens_whole(tmp_path, dump):
    with contextlib.closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as connection:
        connection.executescript(dump.read_text("utf-8"))
    config = configuration(data_dir=str(tmp_path))
    with open_store(config) as (database, spool):
        bench, (flagged,) = Bench(config, database, spool), images.with_accession(database, "FLAGGED1")
        assert (flagged.header.patient_name, flagged.verdict.label, flagged.verdict.activation.shape) == (
            "Müller^Zoë",
            "covid19",
            (8, 8),
        )
        assert [each.study.id for each in worklist.page(database, worklist.Filter("zoe"), None, 9).entries] == [
            flagged.study_id
        ]
        assert opinions.on_images(database, [flagged.id])[0].agrees
        assert accounts.user(database, "ada").role == "admin"
        assert b"FLAGGED1" in bench.deliver("ris").message.payload
        with jobs.claim(bench.leases) as job:
            assert bench.settle(job, NOT_FLAGGED).ending == Ending.RECORDED
        bench.receive(flagged.header)
        with jobs.claim(bench.leases) as job:
            copy = replace(images.get(database, job.image_id), verdict=FLAGGED, sketch=flagged.sketch)
            assert record(bench.messenger, job, copy).ending == Ending.RESEND


def test_a_bundle_of_format_1_keeps_its_version_and_its_views(tmp_path, monkeypatch):
    """The dump is the manifest alone: the formats of the networks' files are the same in every bundle."""
    manifest = shutil.copy(Path(__file__).with_name("bundle-format-1.json"), tmp_path / "manifest.json")
    stored = json.loads(manifest.read_text())
    monkeypatch.setattr("cxr_daemon.inference.bundle.sha256", lambda path: stored["sha256"][path.name])
    bundle = Bundle.load(tmp_path)
    assert bundle.id == "cxr-ensemble/779b2b3c47"
    assert bundle.manifest.model_dump(mode="json", exclude_unset=True) == stored
    assert not any(network.view.standard_detail for network in bundle.manifest.networks)


def test_the_migrations_make_the_schema(bench):
    with bench.database.read() as connection:
        assert (
            compare_metadata(MigrationContext.configure(connection, opts={"compare_type": False}), schema.metadata)
            == []
        )


def test_an_older_store_is_backed_up_then_migrated_and_a_newer_one_refused(bench, tmp_path):
    bench.result(header(), FLAGGED)
    shutil.copytree(opening.MIGRATIONS, later := tmp_path / "later")
    head = bench.database.value(sa.text("SELECT version_num FROM alembic_version"))
    script = f'from alembic import op\nrevision, down_revision = "9999", "{head}"\n'
    script += 'def upgrade():\n    op.execute("DELETE FROM outbox")\n'
    before = everything(bench.database)
    (later / "versions/9999_later.py").write_text(script + "    op.execute('nonsense')\n")
    with pytest.raises(StoreError):
        opening.migrate(bench.database, tmp_path / "failed", later)
    assert everything(bench.database) == before
    (later / "versions/9999_later.py").write_text(script)
    opening.migrate(bench.database, tmp_path / "backups", later)
    with contextlib.closing(Database.sqlite(*(tmp_path / "backups").iterdir())) as copy:
        assert everything(copy) == before != (after := everything(bench.database))
    with pytest.raises(StoreError, match="newer release"), open_store(bench.config):
        pass
    assert everything(bench.database) == after


@pytest.mark.parametrize("onto", ["sqlite", "postgres"])
def test_a_backup_restores_whole_onto_either_database(bench, tmp_path, onto, request):
    first = bench.result(header(), FLAGGED)
    bench.receive(header())
    accounts.save_user(bench.database, "ada", "admin", "hash")
    assert back_up(bench.config, tmp_path / "backup") == 2
    url = request.getfixturevalue("postgres").new_database() if onto == "postgres" else None
    config = configuration(data_dir=str(tmp_path / "restored"), database_url=url)
    assert restore(config, tmp_path / "backup", send_backlog=True).images == 2
    with open_store(config) as (database, spool):
        assert everything(database) == everything(bench.database)
        assert spool.path(first.file).read_bytes() == b"pixels"
        assert Bench(config, database, spool).receive(header()) == 3
    with pytest.raises(StoreError, match="holds data"):
        restore(config, tmp_path / "backup")
