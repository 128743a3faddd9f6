"""What a release stored opens in every later one. Each released format keeps a dump in this folder, unchanged."""

import contextlib
import json
import re
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import hl7
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cxr_daemon.admin.backup import back_up, restore
from cxr_daemon.errors import StoreError
from cxr_daemon.inference import Bundle
from cxr_daemon.reporting.dicom import derived_uid
from cxr_daemon.store import (
    accounts,
    audit_trail,
    deliveries,
    facts,
    images,
    jobs,
    opening,
    opinions,
    orders,
    schema,
    worklist,
)
from cxr_daemon.store.database import SQLITE_FILE, Database
from cxr_daemon.store.opening import open_store
from cxr_daemon.workflow.recorder import Ending, record
from tests.support.bench import FLAGGED, NOT_FLAGGED, Bench, configuration, header
from tests.support.images import parsed
from tests.support.site import dicom, mllp


def everything(database):
    return {
        table.name: database.rows(table.select().order_by(*table.primary_key))
        for table in schema.metadata.sorted_tables
    }


@pytest.mark.parametrize("dump", sorted(Path(__file__).parent.glob("format-*.sql")), ids=lambda path: path.stem)
def test_a_released_store_opens_whole(tmp_path, dump):
    config = configuration(data_dir=str(tmp_path / "data"))
    load_dump(dump.name, config, tmp_path)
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
        assert send_again(bench, flagged).ending == Ending.RESEND


def load_dump(dump, config, tmp_path):
    """Fill a site's database with a dump. One for PostgreSQL must be of format 0001."""
    config.data_dir.mkdir()
    path = tmp_path / "dump.sqlite" if config.database_url else config.data_dir / SQLITE_FILE
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(Path(__file__).with_name(dump).read_text("utf-8"))
    if not config.database_url:
        return
    first = shutil.copytree(opening.MIGRATIONS, tmp_path / "first", ignore=shutil.ignore_patterns("000[2-9]*"))
    with contextlib.closing(Database.sqlite(path)) as source, contextlib.closing(Database.of(config)) as target:
        opening.migrate(target, tmp_path, first)
        with source.read() as reader, target.write() as writer:
            (tables := sa.MetaData()).reflect(writer)
            for table in tables.sorted_tables:
                rows = reader.execute(table.select()).mappings().all()
                if rows and table.name != "alembic_version":
                    writer.execute(table.insert(), list(map(dict, rows)))
            for name, last in reader.execute(sa.text("SELECT name, seq FROM sqlite_sequence")):
                writer.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(name, "id"), last)))


def send_again(bench, image, **changes):
    bench.receive(replace(image.header, **changes))
    with jobs.claim(bench.leases) as job:
        copy = replace(images.get(bench.database, job.image_id), verdict=FLAGGED, sketch=image.sketch)
        return record(bench.messenger, job, copy)


def test_corrections_go_on_in_a_store_of_format_0001(tmp_path, database_settings):
    """The dump has two orders of one patient, two nameless studies, a delivered correction and one that waits."""
    fhir = {"name": "fhir", "kind": "fhir", "url": "http://127.0.0.1:1"}
    config = configuration(data_dir=str(tmp_path / "data"), destinations=[dicom(1), mllp(1), fhir], **database_settings)
    load_dump("corrections-0001.sql", config, tmp_path)
    with open_store(config) as (database, spool):
        bench = Bench(config, database, spool)
        counts = [bench.count(table) for table in (schema.patients, schema.orders, schema.studies, schema.images)]
        assert counts == [5, 8, 8, 9]
        assert facts.of_kind(database, "drift") == {"Room 1": {"state": "steady"}}
        assert audit_trail.entries(database, audit_trail.Filter(), None, 9)[0].detail == "images 10"
        assert len(opening.upgrade_copies(config.data_dir)) == 1

        def told():
            """The patient and the state in each ORU that goes out now."""
            payloads = [attempt.message.payload for attempt in iter(lambda: bench.deliver("ris"), None)]
            return [(each["PID.F3"], each["OBX3.F5"]) for each in map(hl7.parse, payloads)]

        assert told() == [("WRONG", "withdrawn"), ("RIGHT", "flagged")]  # The wrong flag that waited is cancelled.

        (first,) = images.with_accession(database, "FIRST")
        assert send_again(bench, first).ending == Ending.RESEND
        assert send_again(bench, first, patient_id="OTHER").image_id == first.id
        assert told() == [("ANN", "withdrawn"), ("OTHER", "flagged")]
        assert opinions.on_images(database, [first.id])[0].user_name == "ada"
        (old_report_id,) = re.findall(
            r"'FIRST'.*?'([0-9a-f]{32})'", Path(__file__).with_name("corrections-0001.sql").read_text()
        )
        series = parsed(bench.deliver("pacs").message.payload).PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        assert series[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID == derived_uid(old_report_id, "sr")
        voided = json.loads(bench.deliver("fhir").message.payload)["entry"][-1]["resource"]
        assert (voided["id"], voided["status"]) == (f"{first.header.study_key}-report", "entered-in-error")

        wrong, right = images.with_accession(database, "MOVED")
        assert send_again(bench, right).ending == Ending.RESEND
        assert send_again(bench, wrong).has_conflict
        assert told() == []
        assert bench.receive(header()) == 15  # No id that the audit trail may name is used again.


@pytest.mark.parametrize(("number", "version"), [(1, "779b2b3c47"), (2, "7a15422385")])
def test_a_released_bundle_keeps_its_version_and_its_views(tmp_path, monkeypatch, number, version):
    """The dump is the manifest alone: the formats of the networks' files are the same in every bundle."""
    manifest = shutil.copy(Path(__file__).with_name(f"bundle-format-{number}.json"), tmp_path / "manifest.json")
    stored = json.loads(manifest.read_text())
    monkeypatch.setattr("cxr_daemon.inference.bundle.sha256", lambda path: stored["sha256"][path.name])
    bundle = Bundle.load(tmp_path)
    assert bundle.id == f"cxr-ensemble/{version}"
    assert bundle.manifest.model_dump(mode="json", exclude_unset=True) == stored
    assert not any(network.view.standardise or network.findings for network in bundle.manifest.networks)
    assert bundle.manifest.findings == {}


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


def test_a_backup_without_its_spool_is_refused(bench, tmp_path):
    bench.result(header(), FLAGGED)
    back_up(bench.config, tmp_path / "backup")
    shutil.rmtree(tmp_path / "backup/spool")
    config = configuration(data_dir=str(tmp_path / "restored"))
    with pytest.raises(StoreError, match="lacks 1 of its 1 image files"):
        restore(config, tmp_path / "backup")
    assert restore(config, tmp_path / "backup", allow_missing=True).images == 1


def test_restored_work_keeps_its_identifiers_and_is_held_until_its_image_confirms_it(bench, tmp_path):
    kept, wrong = header(), header()
    for each in (kept, wrong):
        bench.receive(each)
    back_up(bench.config, tmp_path / "backup")
    for _ in range(2):
        with jobs.claim(bench.leases) as job:
            bench.settle(job, FLAGGED)
    config = configuration(data_dir=str(tmp_path / "restored"))
    assert restore(config, tmp_path / "backup").held == 2
    with open_store(config) as (database, spool):
        restored = Bench(config, database, spool)
        for _ in range(2):
            with jobs.claim(restored.leases) as job:
                restored.settle(job, FLAGGED)
        assert restored.deliver("ris") is None
        restored.result(kept, FLAGGED)
        assert restored.deliver("ris").message.id == bench.deliver("ris").message.id
        restored.result(replace(wrong, patient_id="RIGHT"), FLAGGED)
        assert [b"withdrawn" in restored.deliver("ris").message.payload for _ in range(2)] == [True, False]
        assert deliveries.queues(database, ["ris"])[0].held == 0


def test_orders_findings_and_merges_of_format_0002_open_whole(tmp_path):
    config = configuration(data_dir=str(tmp_path / "data"))
    load_dump("format-0002.sql", config, tmp_path)
    with open_store(config) as (database, _):
        (image,) = images.of_patient_id(database, "P7")
        with database.read() as connection:
            (order,) = orders.with_accession(connection, "ORDERED1")
    assert image.verdict.findings[0].regions[0].zone == "upper"
    assert (order.details.patient_id, order.context.priority, order.context.location) == (
        "P7",
        "S",
        ("ED", "3", "1"),
    )
    assert order.report_text == "Opacity in the right upper zone."
