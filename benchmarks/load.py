"""Live images beside a catch-up or a pilot, and a pilot against the least that its work can take."""

import contextlib
import subprocess
import time
from statistics import median

import numpy as np
import pydicom

from cxr_daemon.config.settings import Model
from cxr_daemon.inference.pixels import SIDE
from cxr_daemon.pipeline.models import live_bundle, load_models
from tests.support.archives import orthanc_archive
from tests.support.needs import run
from tests.support.site import COMMAND
from tests.support.waiting import until

BACKGROUND_STUDIES = 1000
LIVE_IMAGES = 60
PILOT_STUDIES = 40


@contextlib.contextmanager
def _archive(rig, encoding, count):
    """Yield an Orthanc that holds new studies, and a file of reports for them."""
    with rig.scratch() as folder, orthanc_archive(folder) as pacs:
        pacs.headers = []
        for path in rig.files(encoding, count):
            pacs.headers.append(pydicom.dcmread(path, stop_before_pixels=True))
            pacs.http.post("/instances", content=path.read_bytes()).raise_for_status()
        texts = ("Left pleural effusion.", "The lungs are clear.")
        rows = (f"{header.AccessionNumber},{texts[number % 2]}\n" for number, header in enumerate(pacs.headers))
        (folder / "reports.csv").write_text("accession,report\n" + "".join(rows))
        yield pacs, folder / "reports.csv"


def _live_latencies(rig, daemon, is_loaded):
    """Time full-size images, each to its own ORU, for as long as the load lasts."""
    times = []
    while len(times) < LIVE_IMAGES and is_loaded():
        (path,) = rig.files("uncompressed", 1)
        accession = pydicom.dcmread(path, stop_before_pixels=True).AccessionNumber.encode()
        rig.ris.arrivals.clear()
        start = time.monotonic()
        rig.send(daemon.port, "uncompressed", [path])
        (arrival,) = until(lambda wanted=accession: [each for each in rig.ris.arrivals if wanted in each.payload], 60)
        times.append(1000 * (arrival.at - start))
        time.sleep(0.25)
    return {"images": len(times), "median, ms": median(times), "p99, ms": np.percentile(times, 99)}


def beside_live(rig):
    """The archive shares the two cores, so its studies are small ones, and it is the number of them that counts."""
    with _archive(rig, "small", BACKGROUND_STUDIES) as (pacs, reports), rig.scratch() as out:
        section = {"kind": "dicom", "host": "127.0.0.1", "port": pacs.port, "ae_title": "PACS"}
        with rig.daemon(archive=section | {"catch_up": False, "priors": False}) as daemon:
            found = {"idle": _live_latencies(rig, daemon, lambda: True)}
            for command in (["pilot", reports, "--out", out], ["catch-up", "--since", "2d"]):
                with subprocess.Popen([*COMMAND, *command, "--config", daemon.path], stdout=subprocess.DEVNULL) as work:
                    time.sleep(2)
                    found[command[0]] = _live_latencies(rig, daemon, lambda: work.poll() is None)
                    work.terminate()
    return found


def pilot(rig):
    """Seconds for studies of 15 MB. The floor is one getscu for them all, and then the bare networks."""
    engine, pixels = load_models(Model(), live_bundle(Model())).live.engine, np.zeros((1, SIDE, SIDE), np.uint8)
    found = {}
    with _archive(rig, "uncompressed", PILOT_STUDIES) as (pacs, reports):
        for way in ("get", "dicomweb"):
            with rig.daemon(start=False, archive=pacs.sections[way]) as site, rig.scratch() as out:
                start = time.monotonic()
                site.cli("pilot", reports, "--out", out)
                found[f"pilot, by {way}"] = time.monotonic() - start
        with rig.scratch() as out:
            start = time.monotonic()
            uids = "\\".join(header.StudyInstanceUID for header in pacs.headers)
            keys = ["-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={uids}"]
            run("getscu", "-S", "-pdu", 131072, "-aet", "CXRAI", *keys, "-od", out, "127.0.0.1", pacs.port)
            assert len(list(out.iterdir())) == PILOT_STUDIES
            for _ in range(PILOT_STUDIES):
                engine.run(pixels)
            found["getscu and the networks"] = time.monotonic() - start
    return found
