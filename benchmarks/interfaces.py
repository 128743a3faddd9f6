"""The other ways in and out: commands, each encoding, and each kind of destination."""

import contextlib
import http.server
import json
import threading
import time
from statistics import median

from PIL import Image

from benchmarks.studies import ENCODINGS
from cxr_daemon.demo.receivers import Arrival, Pacs
from tests.support.images import chest_pixels
from tests.support.site import cxr, dicom, mllp


def _seconds(*arguments, runs=5):
    def once():
        start = time.monotonic()
        cxr(*arguments)
        return time.monotonic() - start

    return median(once() for _ in range(runs))


def commands(rig):
    with rig.scratch() as small, rig.scratch() as large:
        Image.fromarray((chest_pixels(1024, 1024) >> 4).astype("u1")).save(small / "0.jpg")
        (full_size,) = rig.files("uncompressed", 1)
        for number in range(1, 2000):
            (small / f"{number}.jpg").hardlink_to(small / "0.jpg")
        for number in range(2000):
            (large / f"{number}.dcm").hardlink_to(full_size)
        return {
            "--help, s": _seconds("--help"),
            "analyze, one full-size DICOM, s": _seconds("analyze", "--json", full_size),
            "analyze, 2000 of them, s": _seconds("analyze", "--json", large, runs=1),
            "analyze, 2000 JPEGs of 1024 x 1024, s": _seconds("analyze", "--json", small, runs=1),
        }


def encodings(rig):
    with rig.daemon() as daemon:
        return {f"{name}, ms": median(rig.latencies(daemon.port, name, 9)) for name in ENCODINGS}


class _Accepting(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", 65536

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.arrivals.append(Arrival(time.monotonic(), b""))
        body = json.dumps({"type": "transaction-response", "00081199": {}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def destinations(rig):
    found = {}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Accepting) as web:
        web.arrivals, url = [], f"http://127.0.0.1:{web.server_address[1]}"
        threading.Thread(target=web.serve_forever, daemon=True).start()
        cases = {
            name: (dicom(rig.pacs.port, documents=[name]), rig.pacs)
            for name in ("sr", "basic_text_sr", "secondary_capture")
        }
        cases |= {"hl7": (mllp(rig.ris.port), rig.ris)} | {
            kind: ({"name": kind, "kind": kind, "url": url}, web) for kind in ("dicomweb", "fhir")
        }
        for name, (destination, receiver) in cases.items():
            with rig.daemon(destinations=[destination]) as daemon:
                rig.receivers = [receiver]
                found[f"{name}, ms"] = median(rig.latencies(daemon.port, "uncompressed", 9))
        web.shutdown()
    return found


def documents(rig):
    """Milliseconds until the PACS has every document of a flagged image. The daemons take turns."""
    with contextlib.ExitStack() as stack:
        modern = stack.enter_context(contextlib.closing(Pacs(takes_jpeg=True)))
        cases = {
            "SR": (["sr"], rig.pacs),
            "and presentation state": (["sr", "presentation_state"], rig.pacs),
            "and capture, in JPEG": (["sr", "secondary_capture"], modern),
            "and capture, uncompressed": (["sr", "secondary_capture"], rig.pacs),
        }
        daemons = {
            name: stack.enter_context(rig.daemon(destinations=[dicom(pacs.port, documents=wanted)]))
            for name, (wanted, pacs) in cases.items()
        }
        times = {name: [] for name in cases}
        for _ in range(31):
            for name, (wanted, pacs) in cases.items():
                rig.receivers = [pacs]
                files = rig.files("uncompressed", 1)
                time.sleep(0.25)
                times[name].append(1000 * rig.time(daemons[name].port, "uncompressed", files, len(wanted)))
    return {name: median(taken) for name, taken in times.items()}
