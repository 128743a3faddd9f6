"""C-STORE to both results: the daemon against library defaults, Orthanc and the floor."""

import contextlib
import time
from statistics import median

import numpy as np

from cxr_daemon.config.settings import Model
from cxr_daemon.demo.receivers import free_port
from cxr_daemon.inference.pixels import SIDE
from cxr_daemon.pipeline.models import live_bundle, load_models
from cxr_daemon.store.spool import sync
from tests.support.needs import program
from tests.support.servers import running

ROWS = ("uncompressed", "JPEG lossless", "JPEG 2000")
BURST = "burst, images a second"
ROUNDS = 3


def compare(rig):
    """All contenders are up at once and take turns, so that a slow spell of the machine meets each of them."""
    with contextlib.ExitStack() as stack:
        starts = {"cxr-daemon": rig.daemon, "library defaults": rig.defaults, "Orthanc": rig.orthanc}
        ports = {name: stack.enter_context(start()).port for name, start in starts.items()}
        times = {name: {row: [] for row in (*ROWS, BURST)} for name in ports}
        for port in ports.values():
            for row in ROWS:
                rig.latencies(port, row, 1)
        for _ in range(ROUNDS):
            for name, port in ports.items():
                for row in ROWS:
                    times[name][row] += rig.latencies(port, row, 5)
                times[name][BURST].append(rig.burst(port, 30))
    return {name: {row: median(values) for row, values in rows.items()} for name, rows in times.items()} | {
        "floor": _floor(rig)
    }


def _floor(rig):
    """DCMTK's storescp, a sync and the networks: no decoding, no record and no report."""
    engine, port, pixels = (
        load_models(Model(), live_bundle(Model())).live.engine,
        free_port(),
        np.zeros((1, SIDE, SIDE), np.uint8),
    )

    def seconds(encoding, paths):
        start = time.monotonic()
        rig.send(port, encoding, paths)
        for stored in folder.iterdir():
            sync(stored)
            engine.run(pixels)
        took = time.monotonic() - start
        for stored in folder.iterdir():
            stored.unlink()
        return took

    with (
        rig.scratch() as folder,
        running(
            [program("storescp"), "+xa", "+B", "-pdu", 131072, "-od", folder, port], port, env={"TCP_NODELAY": "1"}
        ),
    ):
        single = {row: 1000 * median(seconds(row, [path]) for path in rig.files(row, 15)) for row in ROWS}
        return single | {BURST: 30 / seconds("uncompressed", rig.files("uncompressed", 30))}


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure((10, 2.3), layout="constrained")
    colours = ["#1f6fb5", "#9aa3ad", "#9aa3ad", "#d5d9de"]
    for axes, row in zip(figure.subplots(1, 4, sharey=True), (*ROWS, BURST), strict=True):
        bars = axes.barh(list(results), [each[row] for each in results.values()], color=colours)
        axes.bar_label(bars, fmt="%.1f" if row == BURST else "%.0f", padding=3)
        axes.set(title=row if row == BURST else f"{row}, ms", xticks=[], ylim=(3.6, -0.6))
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
