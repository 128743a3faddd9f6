"""The training loop. Each batch follows from the seed and its step, so a resumed run sees the same batches."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from cxr_daemon.inference.pixels import Array
from cxr_training.errors import TrainingError
from cxr_training.progress import console, progress
from cxr_training.runs import Run

Batch = tuple[Array, Any]


@dataclass(frozen=True)
class Task:
    model: keras.Model
    """Compiled; perhaps only a part of the network."""
    steps: int
    batch: Callable[[np.random.Generator], Batch]
    validate: Callable[[], dict[str, float]]
    """Gives at least `val_loss`."""
    network: Callable[[], keras.Model]
    """The whole network, as a bundle holds it, with the model's present weights."""
    probe: Array
    """A few real inputs of the whole network."""
    patience: int | None = None
    """If set, keep the best epoch, and stop when this many have not beaten it."""


def cosine_adam(peak: float, steps: int, weight_decay: float = 0) -> keras.Optimizer:
    warm_up = steps // 20
    schedule = keras.optimizers.schedules.CosineDecay(
        peak / 50, steps - warm_up, alpha=0.01, warmup_target=peak, warmup_steps=warm_up
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer


def train(task: Task, run: Run, folder: Path) -> None:
    """Train from wherever the run stopped, and leave the model with the weights to keep."""
    task.model.optimizer.build(task.model.trainable_variables)
    if run.history:
        console.print(f"Resuming after epoch {len(run.history)}")
        task.model.load_weights(_checkpoint(folder, len(run.history)))
    while len(run.history) < run.plan.recipe.epochs and not _stalled(task, run):
        run.history.append(_epoch(task, run))
        task.model.save_weights(_checkpoint(folder, len(run.history)))
        run.write(folder)
        drop_checkpoints(folder, len(run.history), _kept_epoch(task, run))
        console.print(f"Epoch {len(run.history)}:", *(f"{key} {value:.4g} " for key, value in run.history[-1].items()))
    task.model.load_weights(_checkpoint(folder, _kept_epoch(task, run)))


def drop_checkpoints(folder: Path, *spared: int) -> None:
    for path in set(folder.glob("epoch-*.weights.h5")) - {_checkpoint(folder, epoch) for epoch in spared}:
        path.unlink()


def _checkpoint(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch}.weights.h5"


def _kept_epoch(task: Task, run: Run) -> int:
    """Give the number of the best epoch for a task with patience, and otherwise of the last."""
    if task.patience:
        return 1 + int(np.argmin([each["val_loss"] for each in run.history]))
    return len(run.history)


def _stalled(task: Task, run: Run) -> bool:
    return bool(task.patience and run.history and len(run.history) - _kept_epoch(task, run) >= task.patience)


def _epoch(task: Task, run: Run) -> dict[str, float]:
    started, epoch = time.process_time(), len(run.history) + 1
    batches = progress(_batches(task, run.plan.seed, epoch), f"Epoch {epoch}/{run.plan.recipe.epochs}", task.steps)
    losses = []
    for inputs, targets in batches:
        losses.append(task.model.train_on_batch(inputs, targets, return_dict=True)["loss"])
        if not np.isfinite(losses[-1]):
            raise TrainingError(f"the loss is not a number in epoch {epoch}: lower learning_rate")
    figures = {"loss": np.mean(losses), **task.validate(), "cpu_seconds": time.process_time() - started}
    return {name: round(float(value), 6) for name, value in figures.items()}


def _batches(task: Task, seed: int, epoch: int) -> Iterator[Batch]:
    """Made ahead on threads: OpenCV and NumPy release the interpreter's lock."""
    workers = max(1, min(8, (os.cpu_count() or 1) // 2))
    with ThreadPoolExecutor(workers) as pool:
        ahead: deque[Future[Batch]] = deque()
        for step in range(task.steps):
            ahead.append(pool.submit(task.batch, np.random.default_rng([seed, epoch, step])))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def predict(model: keras.Model, inputs: Array, batch_size: int = 32) -> Array:
    return np.concatenate(
        [model.predict_on_batch(inputs[i : i + batch_size]) for i in range(0, len(inputs), batch_size)]
    )
