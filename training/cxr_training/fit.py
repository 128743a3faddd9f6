"""One run, from labelled cases to a trained network in a run folder."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import keras

from cxr_daemon.inference import Bundle
from cxr_daemon.inference.manifest import CHECK_CLASSES, Network
from cxr_daemon.labels.case import Case
from cxr_training.backend import dtype_policy
from cxr_training.data.labels import classes_in, require_both
from cxr_training.data.protocols import by_protocol, require_sources, without_sources
from cxr_training.errors import TrainingError
from cxr_training.loop import Task, drop_checkpoints, train
from cxr_training.nets.files import write_network
from cxr_training.progress import console
from cxr_training.recipes import (
    PUBLIC_SOURCE_WEIGHTS,
    MemberRecipe,
    PaperRecipe,
    PixelCheckRecipe,
    Recipe,
    changed,
    fine_tuning,
)
from cxr_training.runs import NETWORK, Plan, Run
from cxr_training.stored import find_pixel_check
from cxr_training.tasks.member import member_task
from cxr_training.tasks.paper import paper_task
from cxr_training.tasks.pixel_check import pixel_check_task


def fit(
    name: str,
    recipe: Recipe,
    cases: Sequence[Case],
    folder: Path,
    seed: int = 0,
    left_out: Sequence[str] = (),
    pixel_check: Path | None = None,
) -> None:
    """Train a network by a recipe, or resume the run that is in the folder."""
    if isinstance(recipe, MemberRecipe):
        require_sources(cases, recipe.source_weights.keys() - PUBLIC_SOURCE_WEIGHTS.keys())
    cases = without_sources(cases, left_out)
    if isinstance(recipe, PaperRecipe):
        cases = by_protocol(cases, recipe.protocol)
    train_cases, val_cases = require_both(cases, "train"), require_both(cases, "val")
    classes = CHECK_CLASSES if isinstance(recipe, PixelCheckRecipe) else classes_in([*train_cases, *val_cases])
    plan = Plan(
        name=name,
        recipe=recipe,
        seed=seed,
        left_out=list(left_out),
        classes=classes,
        data_digest=_digest(cases),
    )
    if not (run := _begin(folder, plan)):
        return
    match recipe:
        case MemberRecipe():
            task = member_task(recipe, train_cases, val_cases, classes, find_pixel_check(pixel_check))
        case PaperRecipe():
            task = paper_task(recipe, train_cases, val_cases, classes)
        case PixelCheckRecipe():
            task = pixel_check_task(recipe, cases, find_pixel_check(pixel_check))
    _finish(task, run, folder)


def fine_tune(
    bundle: Bundle,
    member: Network,
    cases: Sequence[Case],
    folder: Path,
    seed: int,
    changes: Sequence[str],
) -> None:
    """Go on training one member of a bundle. Its classes stay, whether or not the cases hold them all."""
    if member.findings is None:
        raise TrainingError(
            f"{bundle.id} cannot be fine-tuned, since its member {member.name} has no maps of findings: "
            "start from the shipped bundle, or fit a recipe afresh"
        )
    recipe = changed(fine_tuning(member.view), changes)
    require_sources(cases, recipe.source_weights)
    train_cases, val_cases = require_both(cases, "train"), require_both(cases, "val")
    for case in [*train_cases, *val_cases]:
        if case.label not in bundle.classes:
            raise TrainingError(f"{case.origin}: {bundle.id} has no class {case.label}")
    plan = Plan(
        name=member.name,
        recipe=recipe,
        seed=seed,
        start=bundle.id,
        findings=bundle.manifest.findings,
        classes=bundle.classes,
        data_digest=_digest(cases),
    )
    if run := _begin(folder, plan):
        pixel_check, start = find_pixel_check(bundle.path), bundle.path / member.name
        _finish(member_task(recipe, train_cases, val_cases, bundle.classes, pixel_check, start), run, folder)


def _begin(folder: Path, plan: Plan) -> Run | None:
    run = Run.begin(folder, plan)
    if run.finished:
        console.print(f"{folder} is already finished")
        return None
    keras.utils.set_random_seed(plan.seed)
    keras.config.set_dtype_policy(dtype_policy())
    return run


def _finish(task: Task, run: Run, folder: Path) -> None:
    train(task, run, folder)
    keras.config.set_dtype_policy("float32")
    write_network(task.network(), folder / NETWORK, task.probe)
    run.finished = True
    run.write(folder)
    drop_checkpoints(folder)
    console.print(f"Wrote {folder}")


def _digest(cases: Sequence[Case]) -> str:
    used = [
        (case.path.name, case.label, case.split, case.findings, case.lesions, case.labelled_by)
        for case in cases
        if case.split in ("train", "val")
    ]
    return hashlib.sha256(repr(used).encode()).hexdigest()[:12]
