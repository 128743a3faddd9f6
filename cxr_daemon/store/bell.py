"""Waking a worker without polling."""

import threading


class Bell:
    """Read `rings`, look for work, then `wait` with that reading: a ring in between is not missed."""

    def __init__(self) -> None:
        self.rings = 0
        self._condition = threading.Condition()

    def ring(self, waiters: int = 1) -> None:
        with self._condition:
            self.rings += 1
            self._condition.notify(waiters)

    def wait(self, rings: int, timeout: float) -> None:
        with self._condition:
            if self.rings == rings:
                self._condition.wait(timeout)
