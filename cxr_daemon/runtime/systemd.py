"""The service manager's notification protocol, sd_notify(3)."""

import contextlib
import os
import socket


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.setblocking(False)
            lines = "\n".join(assignment.replace("\n", " ") for assignment in assignments)
            manager.sendto(lines.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_interval() -> float | None:
    """How often to feed the watchdog, if there is one."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 3e6 if microseconds else None
