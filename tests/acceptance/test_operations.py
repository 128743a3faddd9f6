"""What an administrator does with a running site."""

import json
import os
import re
import shutil
import socket

import httpx
import pytest
from pydicom import uid
from pynetdicom import AE, build_context

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.inference import DEFAULT_BUNDLE
from tests.support.images import image
from tests.support.needs import ROOT
from tests.support.site import cxr, dicom, mllp, orus
from tests.support.waiting import until


def test_notify_and_the_watchdog(new_site, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, socket.create_server(("127.0.0.1", 0)) as mute:
        manager.bind(f"\0cxr-test-{os.getpid()}")
        manager.settimeout(100)
        site = new_site(
            destinations=[mllp(mute.getsockname()[1], timeout_s=60)],
            limits={"stuck_after_s": 2},
            web={"port": free_port()},
        )
        site.start({"NOTIFY_SOCKET": f"@cxr-test-{os.getpid()}", "WATCHDOG_USEC": "600000"}, wait=False)
        assert manager.recv(999).startswith(b"READY=1")
        assert [manager.recv(999) for _ in range(2)] == [b"WATCHDOG=1"] * 2
        site.reload()
        assert re.fullmatch(
            rb"RELOADING=1\nMONOTONIC_USEC=\d+", until(lambda: manager.recv(999).replace(b"WATCHDOG=1", b""))
        )
        assert manager.recv(999).startswith(b"READY=1")
        assert site.send(image()) == 0
        until(lambda: site.events("unhealthy"))
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            until(lambda: not manager.recv(999))
        until(lambda seen=len(site.events("unhealthy")): len(site.events("unhealthy")) > seen + 2)  # noqa: B008
        with pytest.raises(BlockingIOError):
            manager.recv(999)
        assert httpx.get(f"http://127.0.0.1:{site.config.web.port}/healthz", trust_env=False).status_code == 503
        mute.close()
        manager.settimeout(100)
        assert manager.recv(999) == b"WATCHDOG=1"
        assert site.stop() == 0
        until(lambda: manager.recv(999) == b"STOPPING=1")


def test_reload_keeps_an_association_and_refuses_a_bad_file(new_site, ris, tmp_path):
    site = new_site().start()
    held = AE("PACS").associate(
        "127.0.0.1",
        site.port,
        [build_context(uid.ComputedRadiographyImageStorage, uid.ExplicitVRLittleEndian)],
        "CXRAI",
    )
    shutil.copytree(DEFAULT_BUNDLE, bundle := tmp_path / "bundle")
    (bundle / "manifest.json").write_text(
        json.dumps(json.loads((bundle / "manifest.json").read_text()) | {"name": "local"})
    )
    model = {"bundle": bundle, "threshold": 0.99999, "candidate": DEFAULT_BUNDLE}
    site.configure(listener={"allowed_callers": ["PACS", "NEW"]}, destinations=[mllp(ris.port)], model=model)
    assert site.reload()["model"].startswith("local/")
    for bad in ({"model": {"bundle": tmp_path}}, {"model": model, "listener": {"port": 1}}, {"nonsense": 1}):
        site.configure(**bad)
        assert site.reload()["event"] == "reload_refused"
    refused = cxr("reload", site.process.pid, check=False)
    assert (refused.returncode, "unknown key 'nonsense'" in refused.stderr) == (1, True)
    assert held.send_c_store(image()).Status == site.send(image(), caller="NEW") == 0
    held.release()
    del site.settings["nonsense"]
    site.configure(listener={"port": site.port})
    cxr("reload", site.process.pid)
    site.settled()
    assert [(message["OBX3.F5"], "model local/" in message["OBX2.F5"]) for message in orus(ris)] == [
        ("not_flagged", True)
    ] * 2
    until(lambda: site.sql("SELECT outcome FROM candidate_results") == [("flagged",)] * 2)


def test_the_commands_on_a_running_site(new_site, pacs, ris, tmp_path):
    site = new_site(destinations=[dicom(pacs.port), mllp(ris.port)], web={"port": free_port()}).start()
    chest = image(AccessionNumber="A1", PatientID="SECRET1", StationName="Room 1")
    assert site.send(chest) == site.send(image(AccessionNumber="A1", ViewPosition="LL", PatientID="SECRET1")) == 0
    site.settled()
    site.cli("reanalyse", "A1")
    assert re.search(r"Flagged.*Ignored +the view is ll.*ris +oru +delivered", site.cli("find", "A1").stdout, re.S)
    assert "no image has" in site.cli("find", "A2", check=False).stderr
    assert "FAIL" not in site.cli("doctor").stdout
    site.settled()
    assert [b"WITHDRAWN" in arrival.payload for arrival in pacs.arrivals] == [False, True, False]

    site.sql("UPDATE outbox SET state = 'failed' WHERE id = (SELECT max(id) FROM outbox WHERE format = 'sr')")
    status = json.loads(site.cli("status", "--json").stdout)
    assert (status["running"], status["last_day"], status["destinations"][0]["failed"]) == (
        True,
        {"flagged": 1, "ignored": 1},
        1,
    )
    with httpx.Client(base_url=f"http://127.0.0.1:{site.config.web.port}", trust_env=False) as http:
        metrics = http.get("/metrics").text
        assert http.get("/readyz").status_code == 200
    assert 'cxr_outbox_failed{destination="pacs"} 1.0' in metrics
    assert "SECRET1" not in metrics
    assert all(
        f"# TYPE {name} " in metrics for name in re.findall(r"cxr_\w+", (ROOT / "deploy/alerts.yml").read_text())
    )
    assert all(f'stage="{stage}"' in metrics for stage in ("receive", "decode", "inference", "report", "deliver"))

    site.cli("retry")
    site.cli("resend", "A1", "--destination", "ris")
    site.settled()
    assert [arrival.payload == pacs.arrivals[2].payload for arrival in pacs.arrivals] == [False, False, True, True]
    assert [arrival.payload for arrival in ris.arrivals] == [ris.arrivals[0].payload] * 2

    site.cli("backup", tmp_path / "backup")
    assert site.cli("erase", "SECRET1", input="n\n", check=False).returncode
    site.cli("erase", "SECRET1", "--yes")
    assert not any(b"SECRET1" in path.read_bytes() for path in site.config.data_dir.rglob("*") if path.is_file())
    assert "another cxr-daemon" in site.cli("restore", tmp_path / "backup", check=False).stderr
    site.stop()
    site.cli("restore", tmp_path / "backup")
    assert "Flagged" in site.cli("find", "A1").stdout


def test_init_then_doctor(tmp_path, certificates):
    config = tmp_path / "etc/config.toml"
    cxr("init", "--config", config, "--data-dir", tmp_path / "data")
    assert "File exists" in cxr("init", "--config", config, check=False).stderr
    destination = f'[[destinations]]\nname = "ris"\nkind = "hl7"\nhost = "127.0.0.1"\nport = {free_port()}\n'
    tls = "tls = {{ certificate = '{certificate}', key = '{key}' }}\n".format_map(certificates.ours)
    config.write_text(config.read_text() + destination + tls + "[limits]\nmin_free_disk_mb = 1_000_000_000\n")
    done = cxr("doctor", "--config", config, check=False)
    assert (done.returncode, re.findall(r"FAIL +(.*?):.*\n +To mend it", done.stdout)) == (
        1,
        ["disk", "destination ris"],
    )
    assert re.search("ok +certificate.*ok +model", done.stdout, re.S)
    assert not (tmp_path / "data").exists()
