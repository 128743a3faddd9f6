"""The package outside its checkout, the install script, the unit and the alert rules."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.images import image
from tests.support.needs import ROOT, UV, downloads, run
from tests.support.site import Site, mllp

pytestmark = pytest.mark.timeout(600)


def uv(*arguments):
    return subprocess.run([UV, *map(str, arguments)], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@downloads
def test_from_a_git_url(tmp_path):
    uv("venv", "--quiet", "--python", sys.executable, tmp_path / "venv")
    uv(
        "pip",
        "install",
        "--quiet",
        "--python",
        tmp_path / "venv",
        "--constraint",
        "deploy/constraints.txt",
        f"cxr-daemon @ git+{ROOT.as_uri()}",
    )
    shown = subprocess.run(
        [tmp_path / "venv/bin/cxr-daemon", "demo"], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert re.search("Flagged .* SR, ORU", shown)


@downloads
def test_the_script_installs_from_wheels_upgrades_and_uninstalls(tmp_path, ris):
    wheels, root = tmp_path / "wheels", tmp_path / "root"
    uv(
        "tool",
        "run",
        "--quiet",
        "--python",
        sys.executable,
        "pip",
        "wheel",
        "--quiet",
        "-c",
        "deploy/constraints.txt",
        "-w",
        wheels,
        ".",
    )
    install = ["sh", ROOT / "deploy/install.sh", "--root", root, "--wheels", wheels]
    environment = {"env": os.environ | {"PYTHON": sys.executable}}
    run(*install, **environment)
    current, config = root / "opt/cxr-daemon/current", root / "etc/cxr-daemon/config.toml"
    first = current.resolve()
    assert int(run("du", "-sb", first).stdout.split()[0]) < 600e6
    assert not list(first.glob("lib/*/site-packages/tensorflow*"))
    config.write_text(edited := config.read_text() + "# edited\n")
    assert run(*install, "--extras", "postgres", check=False, **environment).returncode  # its wheel is not there
    assert list((root / "opt/cxr-daemon/releases").iterdir()) == [first] == [current.resolve()]
    run(*install, **environment)
    assert (current.resolve() != first, config.read_text()) == (True, edited)

    site = Site(tmp_path / "site", data_dir=root / "var/lib/cxr-daemon", destinations=[mllp(ris.port)])
    try:
        assert site.start(command=[root / "usr/local/bin/cxr-daemon"]).send(image()) == 0
        site.settled()
    finally:
        site.stop()
    assert b"FLAGGED" in ris.arrivals[0].payload
    run("sh", ROOT / "deploy/uninstall.sh", "--root", root)
    assert (current.exists(), config.exists(), site.sql("SELECT outcome FROM images")) == (False, True, [("flagged",)])


@downloads
def test_the_constraints_are_the_lock_files(tmp_path):
    run("sh", ROOT / "deploy/pin.sh", tmp_path / "pinned")
    assert (ROOT / "deploy/constraints.txt").read_text() == (tmp_path / "pinned").read_text()


def test_the_unit_is_valid_and_confined(tmp_path):
    unit = tmp_path / "cxr-daemon.service"
    unit.write_text((ROOT / "systemd/cxr-daemon.service").read_text().replace("/opt/cxr-daemon/current", sys.prefix))
    report = run("systemd-analyze", "security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for \S+: (\d+\.\d)", report)[1]) <= 2.0
    assert run("systemd-analyze", "verify", unit).stderr == ""
    (tmp_path / "cxr-daemon.service.d").mkdir()
    (tmp_path / "cxr-daemon.service.d/gpu.conf").write_text((ROOT / "systemd/gpu.conf").read_text())
    assert run("systemd-analyze", "verify", unit, ROOT / "systemd/cxr-daemon-gpu.service").stderr == ""


def test_promtool_accepts_the_alert_rules():
    assert "SUCCESS" in run("promtool", "check", "rules", ROOT / "deploy/alerts.yml").stdout
