"""Joining the calls of several threads into one batch."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from cxr_daemon.domain.verdict import Picture
from cxr_daemon.inference.engine import Engine
from cxr_daemon.inference.pixels import Array

Outputs = dict[str, Array]


def run_together(engine: Engine, batches: Sequence[Picture]) -> list[Outputs]:
    outputs = engine.run(np.concatenate(batches))
    ends = np.cumsum([len(batch) for batch in batches])
    return [
        {name: values[end - len(batch) : end] for name, values in outputs.items()}
        for batch, end in zip(batches, ends, strict=True)
    ]


class BatchingEngine:
    """Nothing waits for a batch to fill: whoever finds a lane free takes all that has piled up."""

    def __init__(self, engine: Engine, lanes: int = 1) -> None:
        self.device = engine.device
        self._engine = engine
        self._lanes = threading.Semaphore(lanes)
        self._lock = threading.Lock()
        self._waiting: list[tuple[Picture, Future[Outputs]]] = []

    def run(self, batch: Picture) -> Outputs:
        answer: Future[Outputs] = Future()
        with self._lock:
            self._waiting.append((batch, answer))
        with self._lanes:
            with self._lock:
                taken, self._waiting = ([], self._waiting) if answer.done() else (self._waiting, [])
            if taken:
                self._answer(taken)
        return answer.result()

    def _answer(self, taken: list[tuple[Picture, Future[Outputs]]]) -> None:
        try:
            results = run_together(self._engine, [batch for batch, _ in taken])
        except Exception as error:  # noqa: BLE001 - each caller raises it
            for _, answer in taken:
                answer.set_exception(error)
        else:
            for (_, answer), outputs in zip(taken, results, strict=True):
                answer.set_result(outputs)
