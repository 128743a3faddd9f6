"""A configured threshold never passes silently to another bundle."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from pydicom.data import get_testdata_file

from cxr_daemon.inference import DEFAULT_BUNDLE, Bundle
from cxr_daemon.pipeline.configured_threshold import configured_threshold, for_command
from cxr_daemon.store.database import SQLITE_FILE
from cxr_daemon.store.opening import open_store
from tests.support.bench import configuration
from tests.support.site import Site

SHIPPED = Bundle.load(DEFAULT_BUNDLE)
TOO_HIGH = 0.999999999


def test_another_bundle_uses_its_own_threshold_and_the_administrator_is_told(tmp_path):
    other = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "other")
    manifest = json.loads((other / "manifest.json").read_text())
    (other / "manifest.json").write_text(json.dumps(manifest | {"name": "other", "threshold": 0.25}))
    site = Site(tmp_path, model={"threshold": TOO_HIGH}).start()
    try:
        assert site.events("ready")[0]["threshold"] == TOO_HIGH

        site.configure(model={"threshold": TOO_HIGH, "bundle": other})
        assert site.reload()["threshold"] == 0.25
        assert f"was set for {SHIPPED.id}" in site.events("threshold_set_aside")[0]["reason"]
        assert "uses its own, 0.250" in site.cli("status").stdout
        analysed = site.cli("analyze", "--json", get_testdata_file("RG1_J2KI.dcm"))
        assert json.loads(analysed.stdout)["outcome"] == "flagged" and "was set for" in analysed.stderr

        site.configure(model={"threshold": TOO_HIGH})
        assert site.reload()["threshold"] == TOO_HIGH
        site.configure(model={"threshold": 0.7, "bundle": other})
        assert site.reload()["threshold"] == 0.7
        assert "Warning" not in site.cli("status").stdout
    finally:
        site.stop()


@pytest.mark.parametrize("has_results", [True, False])
def test_a_threshold_from_before_the_upgrade_is_set_aside_until_its_bundle_is_named(tmp_path, has_results):
    with contextlib.closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as connection, connection:
        connection.executescript((Path(__file__).parents[1] / "migration/format-0001.sql").read_text("utf-8"))
        if not has_results:
            connection.execute("UPDATE images SET score = NULL")
    config = configuration(data_dir=str(tmp_path), model={"threshold": 0.4})
    assert configured_threshold(config, SHIPPED).in_force is None
    with open_store(config):
        assert configured_threshold(config, SHIPPED).in_force is None
    confirmed = configuration(data_dir=str(tmp_path), model={"threshold": 0.4, "threshold_bundle": SHIPPED.id})
    assert configured_threshold(confirmed, SHIPPED).in_force == 0.4


@pytest.mark.parametrize(("named", "expected"), [({}, None), ({"threshold_bundle": SHIPPED.id}, 0.4)])
def test_a_command_goes_on_without_what_an_unreadable_database_holds(tmp_path, named, expected):
    (tmp_path / SQLITE_FILE).write_text("not a database " * 99)
    site = for_command(configuration(data_dir=str(tmp_path), model={"threshold": 0.4, **named}), SHIPPED)
    assert (site.threshold, site.rules, "model.threshold" in site.warning) == (expected, [], expected is None)
    assert "rules are left out: the database cannot be used" in site.warning
