"""A real daemon process with its configuration, and a view into its store."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import hl7
import sqlalchemy as sa

from cxr_daemon.config.loading import load_config
from cxr_daemon.demo import samples
from cxr_daemon.demo.receivers import free_port
from cxr_daemon.store.database import Database
from tests.support.waiting import until

COMMAND = [sys.executable, "-m", "cxr_daemon"]


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


def dicom(port, **more):
    return {"name": "pacs", "kind": "dicom", "host": "127.0.0.1", "port": port, "ae_title": "PACS"} | more


def mllp(port, **more):
    return {"name": "ris", "kind": "hl7", "host": "127.0.0.1", "port": port} | more


def orus(ris):
    return [hl7.parse(arrival.payload.decode()) for arrival in ris.arrivals]


def cxr(*arguments, check=True, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class Site:
    def __init__(self, folder, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.path, self.log = folder / "config.toml", folder / "log"
        self.process = None
        self.settings = {
            "data_dir": folder / "data",
            "listener": {"port": self.port, "allowed_callers": ["PACS", "ROOM1"]},
        }
        self.configure(**settings)

    def configure(self, listener=None, **settings):
        self.settings |= settings | {"listener": self.settings["listener"] | (listener or {})}
        self.path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in self.settings.items()))

    @property
    def config(self):
        return load_config(self.path)

    def start(self, env=None, prefix=(), command=COMMAND, wait=True):
        self._starts = len(self.events("ready"))
        with self.log.open("a") as log:
            arguments = [*prefix, *command, "serve", "--config", self.path]
            self.process = subprocess.Popen(arguments, stderr=log, env=os.environ | (env or {}), start_new_session=True)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        until(lambda: len(self.events("ready")) > self._starts or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, how)
        return self.process and self.process.wait(60)

    def reload(self):
        before = len(self.events("reloaded", "reload_refused"))
        self.process.send_signal(signal.SIGHUP)
        return until(lambda: self.events("reloaded", "reload_refused")[before:])[0]

    def events(self, *names):
        lines = self.log.read_text().splitlines(True) if self.log.exists() else []
        events = (json.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n"))
        return [event for event in events if event["event"] in names]

    def send(self, dataset, caller="PACS", **options):
        return samples.store(dataset, self.port, caller, **options).get("Status")

    def sql(self, statement):
        with contextlib.closing(Database.of(self.config)) as database, database.engine.begin() as connection:
            result = connection.execute(sa.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    def analysed(self):
        until(lambda: not self.sql("SELECT 1 FROM jobs"), 120)

    def settled(self):
        self.analysed()
        until(lambda: not self.sql("SELECT 1 FROM outbox WHERE state = 'pending'"), 120)

    def cli(self, *arguments, **options):
        return cxr(*arguments, "--config", self.path, **options)
