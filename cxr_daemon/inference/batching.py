"""Running the pictures of several threads through an engine together."""

import functools
from collections.abc import Sequence

import numpy as np

from cxr_daemon.batcher import Batcher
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
    """Runs the pictures that wait together as one batch."""

    def __init__(self, engine: Engine) -> None:
        self.device = engine.device
        self._batcher = Batcher(functools.partial(run_together, engine))

    def run(self, batch: Picture) -> Outputs:
        return self._batcher.call(batch)
