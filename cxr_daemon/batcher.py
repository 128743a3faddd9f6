"""Joining the calls of several threads into one."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass
class _Call(Generic[Item, Answer]):
    item: Item
    turn: threading.Lock
    """Released when the call has its answer, or is to run the next batch."""
    answers: Sequence[Answer | Exception] = ()
    """Empty until its batch has run."""


class Batcher(Generic[Item, Answer]):
    """Runs one batch at a time. Nothing waits for a batch to fill: each takes what piled up during the one before it.

    `work` gives an answer or an error for each item. If it raises an error, every caller of that batch gets it.
    """

    def __init__(self, work: Callable[[list[Item]], Sequence[Answer | Exception]]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._waiting: list[_Call[Item, Answer]] = []
        self._is_running = False

    def call(self, item: Item) -> Answer:
        call: _Call[Item, Answer] = _Call(item, threading.Lock())
        with self._lock:
            self._waiting.append(call)
            if self._is_running:
                call.turn.acquire()  # The next line to acquire it will wait.
            self._is_running = True
        call.turn.acquire()
        if not call.answers:
            self._run_batch()
        (answer,) = call.answers
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _run_batch(self) -> None:
        with self._lock:
            batch, self._waiting = self._waiting, []
        answers: Sequence[Answer | Exception] = [RuntimeError("the batch was interrupted")] * len(batch)
        try:
            answers = self._work([call.item for call in batch])
        except Exception as error:  # noqa: BLE001 - each caller raises it
            answers = [error] * len(batch)
        finally:
            for call, answer in zip(batch, answers, strict=True):
                call.answers = [answer]
                call.turn.release()
            self._pass_turn()

    def _pass_turn(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting[0].turn.release()
            else:
                self._is_running = False
