"""The store on the servers that hospitals have: an old SQLite, and PostgreSQL behind PgBouncer."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cxr_daemon.store import facts
from cxr_daemon.store.opening import open_store
from tests.support.bench import FLAGGED, Bench, configuration, header
from tests.support.needs import ROOT, downloads, missing, run
from tests.support.servers import pgbouncer


@downloads
def test_the_store_works_on_the_sqlite_of_rhel_9(tmp_path):
    run("micromamba", "create", "-qy", "-p", tmp_path / "old", "-c", "conda-forge", "--no-deps", "sqlite=3.34")
    loaded = [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libsqlite3" in line]
    if not loaded:
        missing("a Python that links SQLite dynamically")
    # The old library comes first. The present one only supplies the newer symbols that Python is linked against.
    environment = os.environ | {"LD_PRELOAD": f"{tmp_path}/old/lib/libsqlite3.so.0 {loaded[0]}"}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True)

    assert python("-c", "import sqlite3; print(sqlite3.sqlite_version)").stdout.startswith("3.34")
    tests = ["tests/integration/test_store.py", "tests/integration/test_results.py", "tests/migration"]
    done = python("-m", "pytest", "-xq", f"--basetemp={tmp_path / 'runs'}", "-k", "not postgres", *tests)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_the_store_works_behind_pgbouncer(postgres, tmp_path, mode):
    with pgbouncer(postgres, mode) as url:
        config = configuration(data_dir=str(tmp_path), database_url=url)
        with open_store(config) as (database, spool):
            bench = Bench(config, database, spool)
            for _ in range(7):  # psycopg would prepare a statement at its sixth use
                wrong = bench.result(header(), FLAGGED)
                bench.deliver_all()
            bench.result(replace(wrong.header, patient_id="RIGHT"), FLAGGED)
            assert len(bench.messages("ris")) == 9
            assert facts.take_turn(database, "job", 60)
