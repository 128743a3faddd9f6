"""Real peers, started on loopback."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import psycopg

from cxr_daemon.demo.receivers import free_port
from tests.support.needs import missing, program, run
from tests.support.waiting import until


def is_open(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextlib.contextmanager
def running(command, *ports, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            until(lambda: process.poll() is not None or all(map(is_open, ports)), 120)
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


class Orthanc:
    def __init__(self, http, port):
        self.http, self.port = http, port

    def instances(self, study_uid):
        found = self.http.post(
            "/tools/find", json={"Level": "Instance", "Query": {"StudyInstanceUID": study_uid}}
        ).json()
        return [self.http.get(f"/instances/{each}/file").content for each in found]


def orthanc_plugin(name):
    found = Path(f"/usr/share/orthanc/plugins/libOrthanc{name}.so")
    return str(found) if found.exists() else missing(f"Orthanc's {name} plugin")


@contextlib.contextmanager
def orthanc(folder, port=None, **more):
    web, port = free_port(), port or free_port()
    folder.mkdir(exist_ok=True)
    settings = {
        "HttpPort": web,
        "DicomPort": port,
        "DicomAet": "PACS",
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
    }
    (folder / "orthanc.json").write_text(json.dumps(settings | {"AuthenticationEnabled": False} | more))
    with (
        running([program("Orthanc"), folder / "orthanc.json"], web, port),
        httpx.Client(base_url=f"http://127.0.0.1:{web}", trust_env=False) as http,
    ):
        yield Orthanc(http, port)


class Postgres:
    def __init__(self):
        self._user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        program("initdb")
        self._folder, self.port, self._names = tempfile.mkdtemp(prefix="cxr-postgres-"), free_port(), itertools.count()
        if self._user:
            shutil.chown(self._folder, "nobody")
        run(
            "initdb",
            "-D",
            self._folder,
            "-A",
            "trust",
            "-U",
            "cxr",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
            **self._user,
        )
        self.start()

    def start(self):
        options = f"-p {self.port} -k {self._folder} -h 127.0.0.1 -c max_connections=200"
        run("pg_ctl", "-D", self._folder, "-w", "-l", f"{self._folder}/log", "-o", options, "start", **self._user)

    def stop(self):
        run("pg_ctl", "-D", self._folder, "-w", "-m", "immediate", "stop", **self._user)

    @property
    def pid(self):
        return int(Path(self._folder, "postmaster.pid").read_text().split()[0])

    def new_database(self):
        name, server = f"site{next(self._names)}", f"postgresql://cxr@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)


@contextlib.contextmanager
def pgbouncer(postgres, mode):
    """Yields the URL of a new database behind a PgBouncer with default settings."""
    name, port = postgres.new_database().rpartition("/")[2], free_port()
    with tempfile.TemporaryDirectory(prefix="cxr-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text('"cxr" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = trust\n"
            f"auth_file = {folder}/users\npool_mode = {mode}\n"
        )
        for path in Path(folder).iterdir():
            path.chmod(0o644)
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        with running([program("pgbouncer"), f"{folder}/ini"], port, cwd="/", **user):
            yield f"postgresql://cxr@127.0.0.1:{port}/{name}"
