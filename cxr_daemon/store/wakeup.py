"""Waking a thread that waits for work, without polling."""

import threading


class Wakeup:
    """Read `count`, look for work, then `wait` with that reading: a notification in between is not missed."""

    def __init__(self) -> None:
        self.count = 0
        self._condition = threading.Condition()

    def notify(self) -> None:
        with self._condition:
            self.count += 1
            self._condition.notify()

    def notify_all(self) -> None:
        with self._condition:
            self.count += 1
            self._condition.notify_all()

    def wait(self, count: int, timeout: float) -> None:
        with self._condition:
            if self.count == count:
                self._condition.wait(timeout)
