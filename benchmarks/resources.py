"""The daemon's start-up, evenness, idle load and memory."""

import time
from statistics import median

import numpy as np
import psutil


def _processes(daemon):
    parent = psutil.Process(daemon.process.pid)
    return [parent, *parent.children(recursive=True)]


def megabytes(daemon):
    """Resident memory, with shared pages counted for each process."""
    return sum(process.memory_info().rss for process in _processes(daemon)) / 1e6


def cpu_seconds(daemon):
    return sum(sum(process.cpu_times()[:2]) for process in _processes(daemon))


def steadiness(rig):
    with rig.daemon(start=False) as daemon:
        daemon.start().stop()
        starts, firsts = [], []
        for _ in range(3):
            daemon.stop()
            start = time.monotonic()
            daemon.start()
            starts.append(time.monotonic() - start)
            firsts += rig.latencies(daemon.port, "uncompressed", 1)
        times = rig.latencies(daemon.port, "uncompressed", 100, pause=0.93)
        time.sleep(3)
        used = cpu_seconds(daemon)
        time.sleep(30)
        return {
            "ready, s": median(starts),
            "first image, ms": median(firsts),
            "median at one a second, ms": median(times),
            "p99 at one a second, ms": np.percentile(times, 99),
            "idle, % of a core": (cpu_seconds(daemon) - used) / 30 * 100,
            "median after 3 s of quiet, ms": median(rig.latencies(daemon.port, "uncompressed", 5, pause=3)),
        }


def memory(rig):
    found = {}
    with rig.daemon() as daemon:
        for done in range(100, 2001, 100):
            rig.burst(daemon.port, 100)
            for path in daemon.config.data_dir.rglob("*.dcm"):
                path.unlink()
            if done in (200, 1000, 2000):
                found[f"after {done} images, MB"] = megabytes(daemon)
        found["peak with a backlog of 300, MB"] = _peak_with_backlog(rig, daemon, "uncompressed", 300)
        found["peak with a backlog of 50 in lossless JPEG, MB"] = _peak_with_backlog(rig, daemon, "JPEG lossless", 50)
    return found


def _peak_with_backlog(rig, daemon, encoding, count):
    daemon.stop()
    daemon.configure(roles=["listen"])
    daemon.start()
    for _ in range(count // 50):
        rig.send(daemon.port, encoding, rig.files(encoding, 50))
    daemon.stop()
    daemon.configure(roles=["listen", "analyse", "deliver", "web"])
    daemon.start()
    peak = 0
    while daemon.sql("SELECT 1 FROM jobs LIMIT 1"):
        peak = max(peak, megabytes(daemon))
        time.sleep(0.05)
    return peak
