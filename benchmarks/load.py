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
from cxr_daemon.quality.pilot.progress import FILE as PROGRESS
from cxr_daemon.store.opening import open_store
from tests.support.archives import orthanc_archive
from tests.support.needs import run
from tests.support.site import COMMAND
from tests.support.waiting import until

BACKGROUND_STUDIES = 1000
LIVE_IMAGES = 60
PILOT_STUDIES = 40
CAUGHT_UP = "SELECT count(*) FROM images WHERE purpose = 'catch_up' AND result_id IS NOT NULL"


@contextlib.contextmanager
def archive_of(rig, encoding, count):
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
        time.sleep(0.25)
        rig.ris.arrivals.clear()
        start = time.monotonic()
        rig.send(daemon.port, "uncompressed", [path])
        (arrival,) = until(lambda wanted=accession: [each for each in rig.ris.arrivals if wanted in each.payload], 60)
        times.append(1000 * (arrival.at - start))
    return {"images": len(times), "median, ms": median(times), "p99, ms": np.percentile(times, 99)}


def beside_live(rig):
    """The archive shares the two cores, so its studies are small ones, and it is the number of them that counts."""
    with archive_of(rig, "small", BACKGROUND_STUDIES) as (pacs, reports), rig.scratch() as out:
        section = {"kind": "dicom", "host": "127.0.0.1", "port": pacs.port, "ae_title": "PACS"}
        with rig.daemon(archive=section | {"catch_up": False, "priors": False}) as daemon:
            found = {"idle": _live_latencies(rig, daemon, lambda: True)}
            loads = {
                "pilot": (["--out", out, reports], lambda: len((out / PROGRESS).read_bytes().split(b"\n")) - 1),
                "catch-up": (["--since", "2d"], lambda: daemon.sql(CAUGHT_UP)[0][0]),
            }
            (out / PROGRESS).touch()
            for name, (arguments, scored) in loads.items():
                command = [*COMMAND, name, *arguments, "--config", daemon.path]
                with subprocess.Popen(command, stdout=subprocess.DEVNULL) as work:
                    before = until(scored)
                    found[name] = _live_latencies(rig, daemon, lambda: work.poll() is None)
                    found[name]["studies scored meanwhile"] = scored() - before
                    work.terminate()
    return found


def pilot(rig):
    """Seconds for studies of 15 MB. The floor is one getscu for them all, and then the bare networks."""
    engine, pixels = load_models(Model(), live_bundle(Model())).live.engine, np.zeros((1, SIDE, SIDE), np.uint8)
    with archive_of(rig, "uncompressed", PILOT_STUDIES) as (pacs, reports):

        def ours(way, has_site):
            with rig.daemon(start=False, archive=pacs.sections[way]) as site, rig.scratch() as out:
                if has_site:  # The pilot then leaves the processor to the daemon.
                    with open_store(site.config):
                        pass
                start = time.monotonic()
                site.cli("pilot", reports, "--out", out)
                return time.monotonic() - start

        def floor():
            with rig.scratch() as out:
                start = time.monotonic()
                uids = "\\".join(header.StudyInstanceUID for header in pacs.headers)
                keys = ["-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={uids}"]
                run("getscu", "-S", "-pdu", 131072, "-aet", "CXRAI", *keys, "-od", out, "127.0.0.1", pacs.port)
                assert len(list(out.iterdir())) == PILOT_STUDIES
                for _ in range(PILOT_STUDIES):
                    engine.run(pixels)
                return time.monotonic() - start

        names = ("pilot, by C-GET", "pilot, by WADO-RS", "pilot on a site's host, by C-GET", "getscu and the networks")
        rounds = [(ours("get", False), ours("dicomweb", False), ours("get", True), floor()) for _ in range(3)]
    return dict(zip(names, map(median, zip(*rounds, strict=True)), strict=True))
