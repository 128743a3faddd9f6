"""The service manager's notification protocol, sd_notify(3)."""

import contextlib
import os
import socket


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.setblocking(False)
            lines = "\n".join(assignment.replace("\n", " ") for assignment in assignments)
            if address.startswith("@"):  # It names an abstract socket.
                address = "\0" + address[1:]
            manager.sendto(lines.encode(), address)


def watchdog_interval() -> float | None:
    """Return how often to feed the watchdog, if there is one: three times in its period."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    if not microseconds:
        return None
    return int(microseconds) / 3e6
