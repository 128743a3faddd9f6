"""An engine that breaks for good has the service restarted. One that breaks on one image does not."""

import sys

from tests.support.images import image
from tests.support.site import mllp, orus
from tests.support.waiting import until

# The daemon, with an engine that fails once for each file in a folder, and for good if one is named "lasting".
FAULTY = """
import pathlib, sys
from cxr_daemon.cli import main
from cxr_daemon.inference.engine import LocalEngine

faults, sound = pathlib.Path(sys.argv.pop(1)), LocalEngine._run

def run(self, batch):
    for fault in faults.iterdir():
        if fault.name != "lasting":
            fault.unlink()
        raise RuntimeError("CUDA error 700")
    return sound(self, batch)

LocalEngine._run = run
main()
"""


def test_a_broken_engine_ends_the_process_and_costs_the_image_no_attempt(new_site, ris, tmp_path):
    (faults := tmp_path / "faults").mkdir()
    site = new_site(destinations=[mllp(ris.port)]).start(command=[sys.executable, "-c", FAULTY, faults])
    (faults / "passing").touch()
    assert site.send(image()) == 0
    until(lambda: ris.arrivals)
    assert (len(site.events("analysis_failed")), site.process.poll()) == (1, None)

    (faults / "lasting").touch()
    assert site.send(image()) == 0
    assert site.process.wait(60) == 1
    assert "CUDA error 700" in site.events("engine_failed")[0]["reason"]
    assert site.sql("SELECT attempts FROM jobs") == [(0,)]
    site.start().settled()
    assert [message["OBX3.F5"] for message in orus(ris)] == ["flagged"] * 2
