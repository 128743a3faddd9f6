"""Three daemons on one PostgreSQL, and inference on Ray Serve."""

import contextlib
import importlib.util
import itertools
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

from cxr_daemon.config.settings import Ray
from cxr_daemon.demo.receivers import free_port
from cxr_daemon.errors import EngineUnavailable
from cxr_daemon.remote.client import RemoteEngine
from tests.support.images import chest_pixels, image, leg_pixels, parsed
from tests.support.needs import missing
from tests.support.servers import running
from tests.support.site import cxr, dicom, mllp, orus
from tests.support.waiting import until


class Load:
    """Sends to the daemons in turn, as a load balancer would, and tries again until an image is acknowledged."""

    def __init__(self, sites):
        self.sites, self.acknowledged, self._stop = sites, [], threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        turns = itertools.count()
        while not self._stop.wait(0.02):
            chest = image()
            until(lambda: self.sites[next(turns) % len(self.sites)].send(chest) == 0, 120)  # noqa: B023
            self.acknowledged.append(chest.StudyInstanceUID)

    def more(self, count=6):
        goal = len(self.acknowledged) + count
        until(lambda: len(self.acknowledged) >= goal)

    def close(self):
        self._stop.set()
        self._thread.join()


def freeze_while_working(site):
    """Stop a daemon at a moment when it holds an image, and return that image's number."""

    def caught():
        site.process.send_signal(signal.SIGSTOP)
        held = site.sql(f"SELECT id FROM jobs WHERE node LIKE '%:{site.port}:%' FOR UPDATE SKIP LOCKED")
        if not held:
            site.process.send_signal(signal.SIGCONT)
        return held

    return until(caught, 120)[0][0]


def test_three_daemons_survive_a_kill_a_freeze_and_a_database_restart(new_site, postgres, pacs, ris, tmp_path):
    shared = {
        "data_dir": tmp_path / "shared",
        "database_url": postgres.new_database(),
        "destinations": [dicom(pacs.port), mllp(ris.port)],
    }
    sites = [new_site(**shared).start(wait=False) for _ in range(3)]  # all three race to make the tables
    killed, frozen, survivor = (site.wait_until_ready() for site in sites)
    with contextlib.closing(Load(sites)) as load:
        load.more()
        load.sites = [survivor, killed]
        lost = freeze_while_working(killed)
        killed.stop(signal.SIGKILL)
        load.sites = [survivor]
        load.more(2)
        overdue = freeze_while_working(frozen)
    until(lambda: not survivor.sql(f"SELECT 1 FROM jobs WHERE id IN ({lost}, {overdue})"), 30)
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: frozen.events("claim_lapsed", "store_unavailable"))

    with contextlib.closing(Load([survivor, frozen])) as later:
        later.more()
        postgres.stop()
        try:
            assert survivor.send(image()) == 0xA700
        finally:
            postgres.start()
        later.more()
    survivor.settled()
    reports = {
        (each.StudyInstanceUID, each.SOPInstanceUID) for each in (parsed(arrival.payload) for arrival in pacs.arrivals)
    }
    messages = {(each["OBX1.F5"], each["MSH.F10"]) for each in orus(ris) if each["OBX3.F5"] == "flagged"}
    once_each = Counter(load.acknowledged + later.acknowledged)
    assert Counter(study for study, _ in reports) == Counter(study for study, _ in messages) == once_each


def test_an_sqlite_site_moves_to_hosts_with_one_role_each(new_site, postgres, ris):
    old = new_site(roles=["listen"], destinations=[mllp(ris.port)]).start()
    assert old.send(image()) == 0
    old.stop()
    old.configure(database_url=postgres.new_database())
    assert "move-to-postgres" in old.cli("serve", check=False).stderr
    old.cli("move-to-postgres")
    shared = {key: old.settings[key] for key in ("data_dir", "database_url", "destinations")}
    for site in [
        old.start(wait=False),
        *(new_site(roles=[role], **shared).start(wait=False) for role in ("analyse", "deliver")),
    ]:
        site.wait_until_ready()
    assert old.send(image()) == 0
    old.settled()
    assert [message["OBX3.F5"] for message in orus(ris)] == ["flagged"] * 2


@contextlib.contextmanager
def ray_cluster(port, token):
    # Even with usage reporting off, Ray's head asks cloud metadata addresses where it runs, unless this file says.
    (token.parent / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {"HOME": str(token.parent), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    options = f"--head --block --port {(head := free_port())} --num-cpus 2 --object-store-memory {100 << 20}"
    ray = Path(sys.executable).parent / "ray"
    subprocess.run([ray, "get-auth-token", "--generate"], env=environment, check=True, capture_output=True)
    command = [ray, "start", *options.split(), "--disable-usage-stats", "--include-dashboard=false"]
    with running(command, head, env=environment) as node:
        cxr("ray-deploy", "--token-file", token, "--address", f"127.0.0.1:{head}", "--port", port, env=environment)
        processes = psutil.Process(node.pid).children
        yield lambda: [each for each in processes(True) if "cxr-ensemble" in " ".join(each.cmdline())]


def test_ray_gives_the_local_outcomes_and_survives_a_lost_replica(new_site, tmp_path):
    if not importlib.util.find_spec("ray"):
        missing("the extra 'ray'")
    (token := tmp_path / "token").write_text("a secret")
    ray = {"url": f"http://127.0.0.1:{(port := free_port())}", "token": {"file": token}}
    local, remote = new_site().start(), new_site(model={"ray": ray}).start()
    chests = [
        image(pixels)
        for pixels in (chest_pixels(), chest_pixels()[:, ::-1].copy(), leg_pixels(), chest_pixels(300, 300))
    ]
    for chest in chests:
        assert local.send(chest) == remote.send(chest) == 0
    until(lambda: len(remote.events("engine_unavailable")) > 8)
    assert remote.sql("SELECT id FROM jobs WHERE attempts <= 1 ORDER BY id") == [(1,), (2,), (3,), (4,)]
    with ray_cluster(port, token) as replicas:
        remote.analysed()
        results = "SELECT outcome, round(score, 3) FROM images ORDER BY id"
        assert remote.sql(results) == local.sql(results)
        batch = np.zeros((1, 224, 224), np.uint8)
        with pytest.raises(EngineUnavailable, match="holds the bundle"):
            RemoteEngine(Ray(**ray), "other/1").run(batch)
        with pytest.raises(EngineUnavailable, match="401"):
            RemoteEngine(Ray(url=ray["url"]), "other/1").run(batch)
        with contextlib.closing(Load([remote])) as load:
            load.more(3)
            replicas()[0].kill()
            load.more()
        remote.analysed()
    assert remote.sql("SELECT outcome FROM images WHERE id > 4") == [("flagged",)] * len(load.acknowledged)
