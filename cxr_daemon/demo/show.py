"""`cxr-daemon demo`."""

import contextlib
import functools
import io
import json
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from pathlib import Path

import pydicom
from pydicom.dataset import Dataset

from cxr_daemon.config.loading import load_config
from cxr_daemon.demo import samples
from cxr_daemon.demo.archive import DemoArchive
from cxr_daemon.demo.receivers import HOST, Pacs, Ris, free_port
from cxr_daemon.errors import CxrError
from cxr_daemon.pipeline.files import walk
from cxr_daemon.reporting.wording import NOTICE, comparison, summary
from cxr_daemon.store import accounts, deliveries, images, statistics
from cxr_daemon.store.database import Database
from cxr_daemon.store.opening import open_store
from cxr_daemon.terminal import print_table

_CONFIG = """
data_dir = "data"
listener = {{ port = {dicom}, allowed_callers = ["{caller}"] }}
hl7_listener = {{ port = {hl7} }}
limits = {{ min_free_disk_mb = 0 }}
web = {{ port = {web} }}
archive = {{ kind = "dicom", host = "{host}", port = {archive}, ae_title = "ARCHIVE", catch_up = false }}
destinations = [
    {{ name = "pacs", kind = "dicom", host = "{host}", port = {pacs}, ae_title = "PACS" }},
    {{ name = "ris", kind = "hl7", host = "{host}", port = {ris} }},
]
"""


def run(paths: list[Path], keep: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cxr-demo-")))
        pacs, ris = stack.enter_context(contextlib.closing(Pacs())), stack.enter_context(contextlib.closing(Ris()))
        archive = stack.enter_context(contextlib.closing(DemoArchive([samples.prior()])))
        dicom, hl7, web, config = free_port(), free_port(), free_port(), folder / "config.toml"
        ports = {"dicom": dicom, "web": web, "pacs": pacs.port, "ris": ris.port, "archive": archive.port}
        config.write_text(_CONFIG.format(**ports, hl7=hl7, host=HOST, caller=samples.CALLER))
        print("Starting a daemon, a PACS, an archive and a RIS on loopback...", flush=True)
        ready = stack.enter_context(_daemon(config))
        print(f"The model {ready['model']} is running on {ready['device']}.\n")
        database, _ = stack.enter_context(open_store(load_config(config)))
        if not paths:
            samples.send_order(hl7)
            print("The RIS has sent a stat order for the first chest, so its flag goes out as stat.\n")
        rows, compared = [], ""
        for title, load in _inputs(paths):
            rows.append((title, *_send(load, dicom, database, pacs, ris)))
            if not paths and not compared:  # its message must not count as the next image's
                compared = _wait_for_prior(database)
        print_table(("Image", "Outcome", "Score", "Detail", "Came back", "C-STORE to last result"), rows)
        if compared:
            print("\nThe archive holds an earlier chest of the first patient. After the flag, the RIS heard:")
            print(textwrap.fill(compared, 110, initial_indent="  ", subsequent_indent="  "))
        _show_messages(pacs, ris)
        if keep:
            _keep_running(database, dicom, web)
        else:
            print("To see the worklist: cxr-daemon demo --keep")


def _inputs(paths: list[Path]) -> Iterator[tuple[str, Callable[[], Dataset]]]:
    if paths:
        return ((str(path), functools.partial(samples.from_file, path)) for path in walk(paths))
    return ((title, dataset.copy) for title, dataset in samples.built_in())


@contextlib.contextmanager
def _daemon(config: Path) -> Iterator[dict[str, str]]:
    """Run a daemon for the length of the block, and yield its `ready` event."""
    log = config.with_suffix(".log")
    command = [sys.executable, "-m", "cxr_daemon", "serve", "--config", str(config)]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            while (ready := _ready_event(log)) is None:
                if process.poll() is not None:
                    raise CxrError(f"the daemon did not start: {log.read_text().strip()}")
                time.sleep(0.05)
            yield ready
        finally:
            process.terminate()


def _ready_event(log: Path) -> dict[str, str] | None:
    for line in log.read_text().splitlines(keepends=True):
        if '"ready"' in line and line.endswith("\n"):
            return json.loads(line)
    return None


def _send(load: Callable[[], Dataset], port: int, database: Database, pacs: Pacs, ris: Ris) -> tuple[str, ...]:
    try:
        dataset = load()
        start = time.monotonic()
        status = samples.store(dataset, port)
    except CxrError as error:
        return "Not sent", "", str(error)
    except Exception:  # noqa: BLE001 - a user's file may be anything, and the others should still go
        return "Not sent", "", "the file cannot be read as DICOM"
    if status.get("Status") != 0:
        return "Refused", "", status.get("ErrorComment", "its class or encoding is not accepted")
    _wait_until(lambda: _is_idle(database))
    arrived = {
        name: peer.arrivals[-1].at
        for name, peer in (("SR", pacs), ("ORU", ris))
        if peer.arrivals and peer.arrivals[-1].at > start
    }
    found = images.with_uid(database, dataset.SOPInstanceUID)
    result = ("", "", "")
    if found and found[-1].verdict:
        result = summary(found[-1].verdict)
    if not arrived:
        return *result, "nothing", ""
    return *result, ", ".join(arrived), f"{(max(arrived.values()) - start) * 1000:.0f} ms"


def _wait_for_prior(database: Database) -> str:
    """Wait until the first image's comparison with its prior has been delivered, and return its words."""
    _wait_until(lambda: images.with_accession(database, "A1001")[0].prior is not None and _is_idle(database))
    image = images.with_accession(database, "A1001")[0]
    assert image.verdict
    return comparison(image.verdict, image.prior)


def _is_idle(database: Database) -> bool:
    return not (statistics.backlog(database)[0] or any(queue.pending for queue in deliveries.queues(database, [])))


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        if time.monotonic() > deadline:
            raise CxrError("the daemon gave no result within 90 s")
        time.sleep(0.1)


def _show_messages(pacs: Pacs, ris: Ris) -> None:
    if pacs.arrivals:
        report = pydicom.dcmread(io.BytesIO(pacs.arrivals[0].payload))
        print(f"\nThe PACS's first object, a {report.SOPClassUID.name.removesuffix(' Storage')}, says:")
        words = next(item.value for item in report.iterall() if item.keyword == "TextValue" and NOTICE in item.value)
        print(textwrap.fill(words, 110, initial_indent="  ", subsequent_indent="  "))
    if ris.arrivals:
        print("\nThe RIS's first message:")
        print(textwrap.indent(ris.arrivals[0].payload.decode().replace("\r", "\n"), "  "), end="")
    print(f"\n{NOTICE}")


def _keep_running(database: Database, dicom: int, web: int) -> None:
    token = accounts.open_session(database, "demo", accounts.LINK_ROLE, 3600, idles_out=False)
    link = f"http://{HOST}:{web}/sign-in/link/{token}"
    print(f"\nThe worklist (this link signs in once): {link}")
    print(f"Send more with: storescu -aet {samples.CALLER} -aec CXRAI {HOST} {dicom} FILE")
    print("Ctrl-C stops the demo and deletes its data.", flush=True)
    webbrowser.open(link)
    threading.Event().wait()
