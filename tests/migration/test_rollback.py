"""Rolling an upgrade back gives the earlier release its own database."""

import contextlib
import os
import socket
import sqlite3
import sys
import time
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa

from cxr_daemon.admin import rollback
from cxr_daemon.admin.backup import back_up
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.store import accounts, copying, images, opening, removal
from cxr_daemon.store.database import Database
from cxr_daemon.store.opening import exclusive, open_store
from tests.support.bench import FLAGGED, Bench, header
from tests.support.site import Site, dicom, mllp

UNCHANGED = ("studies", "search_terms", "jobs", "feedback", "candidate_results", "findings", "alembic_version")


def rows_of(config):
    with contextlib.closing(Database.of(config)) as database, database.read() as connection:
        tables = copying.reflected(connection).tables
        return {
            name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in tables.items()
        }


@pytest.fixture
def old_site(tmp_path, database_settings):
    """A site as the release with format 0001 left it."""
    site = Site(tmp_path / "site", destinations=[dicom(1), mllp(1)], **database_settings)
    with contextlib.closing(sqlite3.connect(tmp_path / "dump.sqlite")) as connection:
        connection.executescript(Path(__file__).with_name("format-0001.sql").read_text("utf-8"))
        files = [name for (name,) in connection.execute("SELECT file FROM images WHERE file IS NOT NULL")]
    for name in files:
        path = opening.Spool(site.config.data_dir).path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"pixels")
    dump, database = Database.sqlite(tmp_path / "dump.sqlite"), Database.of(site.config)
    with contextlib.closing(dump), contextlib.closing(database), database.write() as writer:
        opening.run_migrations(writer, "0001")
        copying.fill(dump, writer, copying.reflected(writer))
    return site


def release(home, name, *formats, complaint=""):
    versions = home / "releases" / name / "lib/python3/site-packages/cxr_daemon/store/migrations/versions"
    versions.mkdir(parents=True)
    for each in formats:
        (versions / f"{each}_x.py").touch()
    python = home / "releases" / name / "bin/python"
    python.parent.mkdir()
    python.write_text(f"#!{sys.executable}\nimport sys; sys.exit({complaint!r} or 0)")
    python.chmod(0o755)
    return home / "releases" / name


def test_a_rollback_says_what_is_lost_and_restores_the_earlier_database(old_site):
    config, before = old_site.config, rows_of(old_site.config)
    with open_store(config) as (database, spool):
        bench = Bench(config, database, spool)
        bench.deliver_all()
        (flagged,) = images.with_accession(database, "FLAGGED1")
        bench.judge(flagged, "normal")
        bench.receive(header())
        accounts.save_user(database, "ada", "reader", "a new hash")
        accounts.record(database, "ada", "local", "view", "study 1")
    upgraded = rows_of(config)

    said = old_site.cli("rollback").stdout
    assert "Lost: images, with their results: 1.\nLost: readers' opinions: 1.\n" in said
    assert "Analysed and reported again" in said
    assert rows_of(config) == upgraded
    with exclusive(config), pytest.raises(StoreError, match="the daemon is running"):
        rollback.roll_back(config, rollback.plan(config, old_site.path, None), "root")

    assert "Rolled back" in old_site.cli("rollback", "--yes").stdout
    after = rows_of(config)
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in (*UNCHANGED, "images"))
    assert "pending" in {row.state for row in before["outbox"]} - {row.state for row in after["outbox"]}
    assert [(row.role, row.password_hash) for row in after["users"]] == [("reader", "a new hash")]
    assert [row.action for row in after["audit"][len(before["audit"]) :]] == ["view", "rollback"]
    assert len(list(config.data_dir.glob("backups/rolled-back-*/images/*"))) == 1
    with pytest.raises(StoreError, match="nothing to roll back"):
        rollback.plan(config, old_site.path, None)

    with open_store(config) as (database, spool):
        assert Bench(config, database, spool).receive(header()) > before["images"][-1].id


@pytest.mark.parametrize("way", ["retention", "erase"])
def test_what_a_rollback_sets_aside_does_not_stay(old_site, way):
    config, newer = old_site.config, header()
    with open_store(config) as (database, spool):
        Bench(config, database, spool).receive(newer)
    kept = rollback.roll_back(config, rollback.plan(config, old_site.path, None), "root")
    with open_store(config) as (database, spool):
        removal.expire(database, spool, config.retention)
        assert any(kept.glob("images/*"))
        if way == "erase":
            removal.erase_patient(database, spool, newer.patient_id)
        else:
            os.utime(kept, (0, time.time() - 15 * 86400))
            removal.expire(database, spool, config.retention)
    assert not kept.exists()


def test_a_command_does_not_migrate_under_the_earlier_releases_daemon(old_site, tmp_path):
    before = rows_of(old_site.config)
    with exclusive(old_site.config):
        with pytest.raises(StoreError, match="start it with this release"):
            back_up(old_site.config, tmp_path / "backup")
        assert rows_of(old_site.config) == before
        with open_store(old_site.config, is_held=True) as (database, _):
            assert opening.format_note(database) is None
        back_up(old_site.config, tmp_path / "backup")


@pytest.mark.parametrize("database_settings", ["postgres"], indirect=True)
def test_a_daemon_migrates_only_once_the_earlier_releases_hosts_have_stopped(old_site):
    old_site.configure(roles=["listen"], destinations=[])
    before = rows_of(old_site.config)
    with exclusive(old_site.config):  # This is how every release's daemon holds the data folder.
        refused = old_site.cli("serve", check=False, timeout=20)
    assert refused.returncode == 1 and "stop it" in refused.stderr
    assert rows_of(old_site.config) == before

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := f"\0{uuid.uuid4().hex}")
        try:
            old_site.start(env={"NOTIFY_SOCKET": f"@{address[1:]}"})
        finally:
            old_site.stop()
        assert b"EXTEND_TIMEOUT_USEC=" in manager.recv(999)
    first, *steps, last = (event["progress"] for event in old_site.events("migration"))
    assert ("format 0001" in first, len(steps), last.startswith("done")) == (True, 8, True)


def test_a_bundle_that_the_earlier_release_cannot_read_stops_the_rollback(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    site = Site(tmp_path / "site", model={"candidate": str(tmp_path)})
    with pytest.raises(ConfigError, match="it has format 99"):
        rollback.plan(site.config, site.path, Path(sys.prefix))


def test_a_failure_half_way_leaves_the_newer_database_whole(old_site, monkeypatch):
    with open_store(old_site.config):
        upgraded = rows_of(old_site.config)
    monkeypatch.setattr(copying, "fill", lambda _source, writer, _tables: writer.execute(sa.text("SELECT no FROM no")))
    with pytest.raises(StoreError):
        rollback.roll_back(old_site.config, rollback.plan(old_site.config, old_site.path, None), "root")
    assert rows_of(old_site.config) == upgraded


def test_the_program_goes_back_and_the_database_only_if_it_must(tmp_path):
    site, home = Site(tmp_path / "site"), tmp_path / "opt/cxr-daemon"
    with open_store(site.config) as (database, spool):
        Bench(site.config, database, spool).result(header(), FLAGGED)
    formats = opening.known_formats(opening.MIGRATIONS)
    old, new = release(home, "old", *formats), release(home, "new", *formats)
    (old / "cxr-daemon.service").write_text("the old unit")
    (tmp_path / "etc/systemd/system").mkdir(parents=True)
    (home / "current").symlink_to(new)
    (home / "previous").symlink_to(old)
    assert rollback.previous_release(tmp_path) is None
    with pytest.raises(StoreError, match="no copy from before a migration"):
        rollback.plan(site.config, site.path, release(home, "older", "0001"))
    with pytest.raises(ConfigError, match="unknown key archive"):
        rollback.plan(site.config, site.path, release(home, "strict", *formats, complaint="unknown key archive"))

    wanted = rollback.plan(site.config, site.path, rollback.previous_release(new))
    assert rollback.roll_back(site.config, wanted, "root") is None
    assert (home / "current").resolve() == old
    assert (tmp_path / "etc/systemd/system/cxr-daemon.service").read_text() == "the old unit"
    assert site.sql("SELECT count(*) FROM images") == [(1,)]
    with pytest.raises(StoreError, match="no earlier release"):
        rollback.previous_release(old)
