"""The receivers, the contenders, and the clock."""

import contextlib
import functools
import os
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import studies
from cxr_daemon.demo.receivers import Pacs, Ris, free_port
from tests.support.needs import ROOT, UV, program
from tests.support.servers import orthanc, orthanc_plugin, running
from tests.support.site import Site, dicom, mllp
from tests.support.waiting import until

STORESCU = program("storescu")


class Rig(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cxr-benchmark-")))
        self.pacs, self.ris = (self.enter_context(contextlib.closing(peer)) for peer in (Pacs(), Ris()))
        self.receivers = [self.pacs, self.ris]

    @functools.cached_property
    def decoders(self):
        """pydicom's own decoders, for the other contenders alone: pydicom loads any that it finds."""
        packages = ["python-gdcm", "pylibjpeg", "pylibjpeg-openjpeg"]
        subprocess.run(
            [UV, "pip", "install", "--quiet", "--no-deps", "--target", self.folder / "decoders", *packages], check=True
        )
        return str(self.folder / "decoders")

    @contextlib.contextmanager
    def scratch(self):
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)

    @contextlib.contextmanager
    def daemon(self, start=True, **settings):
        with self.scratch() as folder:
            usual = {"destinations": [dicom(self.pacs.port), mllp(self.ris.port)], "web": {"port": free_port()}}
            daemon = Site(folder, **usual | settings)
            try:
                yield daemon.start() if start else daemon
            finally:
                daemon.stop()

    @contextlib.contextmanager
    def defaults(self):
        with self.scratch() as folder:
            port = free_port()
            with running(
                [sys.executable, "-m", "benchmarks.plain", port, self.pacs.port, self.ris.port, folder],
                port,
                cwd=ROOT,
                env=os.environ | {"PYTHONPATH": self.decoders},
            ) as process:
                process.port = port
                yield process

    @contextlib.contextmanager
    def orthanc(self):
        """Debian's plugin embeds Debian's Python, which must be this environment's version."""
        with self.scratch() as folder:
            script, search = folder / "script.py", [str(ROOT), self.decoders, *site.getsitepackages()]
            script.write_text(f"import sys\nsys.path[:0] = {search}\nimport benchmarks.orthanc_plugin\n")
            settings = {"Plugins": [orthanc_plugin("Python")], "PythonScript": str(script), "RisPort": self.ris.port}
            with orthanc(folder, DicomModalities={"pacs": ["PACS", "127.0.0.1", self.pacs.port]}, **settings) as server:
                yield server

    def files(self, encoding, count):
        return studies.make(encoding, count, self.folder)

    def send(self, port, encoding, paths):
        command = [
            STORESCU,
            studies.ENCODINGS[encoding][0],
            "-aet",
            "PACS",
            "-aec",
            "CXRAI",
            "127.0.0.1",
            str(port),
            *paths,
        ]
        subprocess.run(command, check=True)

    def time(self, port, encoding, paths, messages=1):
        """Seconds from starting storescu until every receiver has its messages for each file."""
        for receiver in self.receivers:
            receiver.arrivals.clear()
        start = time.monotonic()
        self.send(port, encoding, paths)
        until(lambda: all(len(receiver.arrivals) >= messages * len(paths) for receiver in self.receivers), 900)
        return max(receiver.arrivals[-1].at for receiver in self.receivers) - start

    def latencies(self, port, encoding, count, pause=0.25):
        """In milliseconds, one image at a time."""
        times = []
        for path in self.files(encoding, count):
            time.sleep(pause)
            times.append(1000 * self.time(port, encoding, [path]))
        return times

    def burst(self, port, count, encoding="uncompressed"):
        """Images a second."""
        return count / self.time(port, encoding, self.files(encoding, count))
