"""A million stored results, and the cost of coordinating through PostgreSQL."""

import contextlib
import sqlite3
import time
from statistics import median

import httpx
import psutil

from benchmarks.growth import add_reports
from benchmarks.resources import cpu_seconds
from cxr_daemon.admin.scheduler import JOBS
from cxr_daemon.quality.live_labels import label_new_reports
from cxr_daemon.store.opening import open_store
from tests.support.needs import ROOT
from tests.support.servers import Postgres

MILLION = 1_000_000
PAGES = [
    "/",
    "/?state=not_analysed",
    "/?label=viral_pneumonia",
    "/?read=yes&days=7",
    "/?sort=newest&read=all",
    "/?finding=effusion&read=all",
    "/?q=A0500000",
    "/?q=given7",
    "/?q=family12+given7",
    "/?q=f",
    "/studies/500000",
    "/arrivals?after=999990",
    "/deliveries",
    "/unscored",
    "/unscored?q=family12",
    "/audit",
    "/audit?patient=P500000",
    "/audit?user=reader7&action=opened",
    "/metrics",
    "/quality",
    "/quality?weeks=52",
    "/quality/validation",
    "/api/studies",
    "/api/studies/500000",
]
COMMANDS = [
    ["status"],
    ["find", "A0500000"],
    ["withdraw", "A0500000"],
    ["erase", "P500003", "--yes"],
    ["thresholds", "show"],
    ["validate"],
]


def _multiply(path):
    """Make a store of format 0001 with a year of copies of one result, with varied identities and states."""
    received = f"unixepoch() - ({MILLION} - n) * 31"
    state = "iif(n % 3 = 0, 'flagged', iif(n % 50 = 1, 'not_analysed', 'not_flagged'))"
    random_uid = "'2.25.' || abs(random())"
    name = "'Family' || (n % 5003) || '^Given' || (n % 301)"
    common = {"id": "n", "received_at": received}
    sent = {"id": "NULL", "image_id": "n", "study_uid": random_uid, "payload": "x''", "state": "'delivered'"}
    copies = [
        (
            "studies",
            common
            | {
                "key": "hex(randomblob(20))",
                "image_id": "n",
                "state": state,
                "rank_at": f"{received} - iif(n % 3 = 0, 7200 + n % 7200, 0)",
                "is_read": "n % 5 > 0",
                "label": "iif(n % 3 = 0, 'other_abnormal', NULL)",
            },
        ),
        (
            "images",
            common
            | {
                "study_id": "n",
                "sop_instance_uid": random_uid,
                "patient_id": "'P' || n",
                "accession": "printf('A%07d', n)",
                "file": "NULL",
                "header": f"json_set(header, '$.study_uid', {random_uid}, '$.patient_name', {name})",
                "outcome": state,
                "analysed_at": received,
                "activation": "iif(n % 3 = 0, activation, NULL)",
            },
        ),
        ("audit", {"id": "n", "at": received, "user_name": "'reader' || (n % 20)", "detail": "'study ' || n"}),
        *(
            ("outbox", sent | {"destination": f"'{destination}'", "format": f"'{kind}'"})
            for destination, kind in (("pacs", "sr"), ("ris", "oru"))
        ),
        *(
            ("search_terms", {"study_id": "n", "term": term})
            for term in ("printf('a%07d', n)", "'p' || n", "'family' || (n % 5003)", "'given' || (n % 301)")
        ),
    ]
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-2000000")
        connection.executescript((ROOT / "tests/migration/format-0001.sql").read_text("utf-8"))
        connection.executescript(
            "DELETE FROM jobs; DELETE FROM images WHERE id > 1; UPDATE outbox SET state = 'delivered'"
        )
        for table, changes in copies:
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changes.get(column, f'"{column}"') for column in columns)
            numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {MILLION})"
            connection.execute(
                f"{numbers} INSERT INTO {table} SELECT {values} FROM (SELECT * FROM {table} LIMIT 1), numbers"
            )
        connection.execute("PRAGMA journal_mode=WAL")


def _scheduled_jobs(config):
    found = {}
    with open_store(config) as (database, spool):
        for name, (_, job) in JOBS.items():
            start = time.monotonic()
            job(database, spool, config)
            found[f"job {name}, ms"] = 1000 * (time.monotonic() - start)
    return found


def million(rig):
    with rig.daemon() as empty, rig.daemon() as full:
        full.stop()
        (database := full.config.data_dir / "cxr-daemon.sqlite").unlink()
        _multiply(database)
        start = time.monotonic()
        with open_store(full.config) as (store, _):
            jobs = {"copy and migration from format 0001, s": time.monotonic() - start}
            add_reports(store)
            label_new_reports(store, full.config)
        jobs |= _scheduled_jobs(full.config)
        full.start()
        rounds = [[rig.latencies(daemon.port, "uncompressed", 10) for daemon in (empty, full)] for _ in range(4)]
        found = {
            f"latency, {name} store, ms": median(time for each in rounds for time in each[index])
            for index, name in enumerate(("empty", "full"))
        }
        found |= jobs
        full.cli("user", "add", "ada", "--role", "admin", input="a long password\n")
        headers = {"Authorization": "Bearer " + full.cli("user", "token", "ada").stdout.strip()}
        with httpx.Client(
            base_url=f"http://127.0.0.1:{full.config.web.port}", headers=headers, trust_env=False, timeout=60
        ) as http:
            for page in PAGES:
                found[f"GET {page}, ms"] = 1000 * median(
                    http.get(page).raise_for_status().elapsed.total_seconds() for _ in range(5)
                )
        for command in COMMANDS:
            start = time.monotonic()
            full.cli(*command)
            found[f"cxr-daemon {command[0]}, ms"] = 1000 * (time.monotonic() - start)
        return found | {"database, bytes an image": database.stat().st_size / MILLION}


def coordination(rig):
    with contextlib.closing(Postgres()) as postgres:
        server = psutil.Process(postgres.pid)

        def server_seconds():
            return sum(server.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in server.children())

        found = {}
        for name, settings in (("SQLite", {}), ("PostgreSQL", {"database_url": postgres.new_database()})):
            with rig.daemon(**settings) as daemon:
                found[f"{name}: latency, ms"] = median(rig.latencies(daemon.port, "uncompressed", 25))
                ours, theirs = cpu_seconds(daemon), server_seconds()
                found[f"{name}: burst, images a second"] = rig.burst(daemon.port, 200)
                found[f"{name}: daemon's CPU, ms an image"] = (cpu_seconds(daemon) - ours) * 5
                if settings:
                    found[f"{name}: server's CPU, ms an image"] = (server_seconds() - theirs) * 5
        return found
