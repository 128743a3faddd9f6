"""Commands and ports on a usual input and on ten times as much. Each gives its two times, in seconds."""

import socket
import time
from statistics import median

import httpx

from benchmarks.load import archive_of
from cxr_daemon.demo.receivers import free_port
from cxr_daemon.protocols.mllp import FrameReader, frame
from cxr_daemon.store.opening import open_store
from tests.support import feed
from tests.support.site import cxr
from tests.support.waiting import until

SENTENCES = (
    "The heart is mildly enlarged.",
    "There is no pleural effusion or pneumothorax.",
    "Patchy opacity at the right base may be atelectasis or pneumonia.",
    "The lungs are otherwise clear.",
    "Degenerative changes of the spine are unchanged.",
)


def _seconds(action, *arguments, **options):
    start = time.monotonic()
    action(*arguments, **options)
    return time.monotonic() - start


def _label_reports(rig, count):
    rows = (f"A{number},Film {number}. {' '.join(SENTENCES[number % 3 :])}\n" for number in range(count))
    (path := rig.folder / "reports.csv").write_text("accession,report\n" + "".join(rows))
    return {"label-reports, 2,000 reports": _seconds(cxr, "label-reports", "--json", path)}


def _final_report(rig, sentences):
    port = free_port()
    with rig.daemon(hl7_listener={"port": port}), socket.create_connection(("127.0.0.1", port)) as connection:
        reader = FrameReader(connection, limit=4096)

        def exchange(message):
            connection.sendall(frame(message.encode()))
            assert b"MSA|AA" in reader.read(time.monotonic() + 30).content

        times = []
        for number in range(21):
            exchange(feed.order(f"P{number}", f"A{number}"))
            text = "\\.br\\".join(SENTENCES * (sentences // len(SENTENCES)))
            times.append(_seconds(exchange, feed.final_report(f"P{number}", f"A{number}", text)))
    return {"HL7 port, a report of 100 sentences": median(times)}


def _stow(rig, count):
    (token := rig.folder / "token").write_text("token")
    port = free_port()
    headers = {
        "Authorization": "Bearer token",
        "Content-Type": 'multipart/related; type="application/dicom"; boundary=B',
    }
    with (
        rig.daemon(stow={"port": port, "token": {"file": token}}),
        httpx.Client(headers=headers, trust_env=False) as http,
    ):

        def post(body):
            rig.ris.arrivals.clear()
            start = time.monotonic()
            http.post(f"http://127.0.0.1:{port}/studies", content=body, timeout=60).raise_for_status()
            until(lambda: len(rig.ris.arrivals) == count)
            return rig.ris.arrivals[-1].at - start

        def body():
            start = b"--B\r\nContent-Type: application/dicom\r\n\r\n"
            parts = [
                piece for path in rig.files("uncompressed", count) for piece in (start, path.read_bytes(), b"\r\n")
            ]
            return [*parts, b"--B--\r\n"]

        return {"STOW-RS port, a request of 1 full-size image": median(post(body()) for _ in range(5))}


def _from_the_archive(rig, count):
    found = {}
    with archive_of(rig, "small", count) as (pacs, reports), rig.scratch() as out:
        section = pacs.sections["get"] | {"catch_up": False, "priors": False}
        with rig.daemon(start=False, archive=section) as site:
            found["pilot, 100 small studies"] = _seconds(site.cli, "pilot", reports, "--out", out / "pilot")
            found["the same pilot again, for its report"] = _seconds(site.cli, "pilot", reports, "--out", out / "pilot")
            site.start()
            found["catch-up of them, with no pause"] = _seconds(
                lambda: (site.cli("catch-up", "--since", "2d"), site.settled())
            )
            assert site.sql("SELECT count(*) FROM results") == [(count,)]
            found["catch-up again, with nothing to fetch"] = _seconds(site.cli, "catch-up", "--since", "2d")
            with open_store(site.config) as (database, _):
                add_reports(database)
            found["validate, on them"] = _seconds(site.cli, "validate", "--out", out / "validation")
            found["export-feedback"] = _seconds(site.cli, "export-feedback", out / "feedback")
            found["backup"] = _seconds(site.cli, "backup", out / "backup")
        with rig.daemon(start=False) as empty:
            found["restore"] = _seconds(empty.cli, "restore", out / "backup")
    return found


def add_reports(database):
    """Give each order a final report, of which one in three is abnormal."""
    text = f"iif(id % 3 = 0, '{SENTENCES[0]}', 'The lungs are clear.')"
    with database.write() as transaction:
        transaction.exec_driver_sql(f"UPDATE orders SET reported_at = changed_at, report_text = {text}")


def tenfold(rig):
    found = {}
    for measure, usual in ((_label_reports, 2000), (_final_report, 100), (_stow, 1), (_from_the_archive, 100)):
        small, large = measure(rig, usual), measure(rig, 10 * usual)
        found |= {name: [small[name], large[name]] for name in small}
    return found
