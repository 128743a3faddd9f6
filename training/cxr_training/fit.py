"""One run, from labelled cases to a trained network in a run folder."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import keras

from cxr_daemon.inference import Bundle
from cxr_daemon.inference.manifest import CHECK_CLASSES, Network
from cxr_daemon.labels.case import Case
from cxr_training.data.labels import classes_in, require_both
from cxr_training.data.protocols import by_protocol, without_sources
from cxr_training.errors import TrainingError
from cxr_training.loop import Task, drop_checkpoints, train
from cxr_training.nets.files import write_network
from cxr_training.progress import console
from cxr_training.recipes import MemberRecipe, PaperRecipe, Recipe, ScoutRecipe, changed, fine_tuning
from cxr_training.runs import NETWORK, Plan, Run
from cxr_training.stored import find_scout
from cxr_training.tasks.member import member_task
from cxr_training.tasks.paper import paper_task
from cxr_training.tasks.scout import scout_task
from cxr_training.teaching import Teachers


def fit(
    name: str,
    recipe: Recipe,
    cases: Sequence[Case],
    folder: Path,
    seed: int = 0,
    left_out: Sequence[str] = (),
    scout: Path | None = None,
    teacher_runs: Sequence[Path] = (),
) -> None:
    if teacher_runs and not isinstance(recipe, MemberRecipe):
        raise TrainingError(f"the recipe {name} takes no teacher")
    teachers = Teachers(teacher_runs, find_scout(scout))
    cases = without_sources(cases, left_out)
    if isinstance(recipe, PaperRecipe):
        cases = by_protocol(cases, recipe.protocol)
    train_cases, val_cases = require_both(cases, "train"), require_both(cases, "val")
    classes = CHECK_CLASSES if isinstance(recipe, ScoutRecipe) else classes_in([*train_cases, *val_cases])
    plan = Plan(
        name=name,
        recipe=recipe,
        seed=seed,
        left_out=list(left_out),
        teachers=teachers.digests,
        classes=classes,
        data_digest=_digest(cases),
    )
    if not (run := _begin(folder, plan)):
        return
    match recipe:
        case MemberRecipe():
            task = member_task(recipe, train_cases, val_cases, classes, teachers)
        case PaperRecipe():
            task = paper_task(recipe, train_cases, val_cases, classes)
        case ScoutRecipe():
            task = scout_task(recipe, cases)
    _finish(task, run, folder)


def fine_tune(
    bundle: Bundle,
    member: Network,
    cases: Sequence[Case],
    folder: Path,
    seed: int,
    changes: Sequence[str],
    teacher_runs: Sequence[Path],
) -> None:
    """Go on training one member of a bundle. Its classes stay, whether or not the cases hold them all."""
    stem, teachers = bundle.path / member.name, Teachers(teacher_runs, find_scout(bundle.path))
    recipe = changed(fine_tuning(member.view, _backbone_of(stem)), changes)
    train_cases, val_cases = require_both(cases, "train"), require_both(cases, "val")
    for case in [*train_cases, *val_cases]:
        if case.label not in bundle.classes:
            raise TrainingError(f"{case.origin}: {bundle.id} has no class {case.label}")
    plan = Plan(
        name=member.name,
        recipe=recipe,
        seed=seed,
        start=bundle.id,
        teachers=teachers.digests,
        classes=bundle.classes,
        data_digest=_digest(cases),
    )
    if run := _begin(folder, plan):
        _finish(member_task(recipe, train_cases, val_cases, bundle.classes, teachers, stem), run, folder)


def _backbone_of(stem: Path) -> str:
    names = {layer["settings"]["name"] for layer in json.loads(stem.with_suffix(".json").read_bytes())["layers"]}
    if "hidden-1" in names:
        raise TrainingError(f"{stem} is one of the papers' models, which cannot be fine-tuned: fit its recipe afresh")
    return "efficientnet_b0" if "blocks-0-0-se-conv_reduce" in names else "mobilenet_v2"


def _begin(folder: Path, plan: Plan) -> Run | None:
    run = Run.begin(folder, plan)
    if run.finished:
        console.print(f"{folder} is already finished")
        return None
    keras.utils.set_random_seed(plan.seed)
    return run


def _finish(task: Task, run: Run, folder: Path) -> None:
    train(task, run, folder)
    write_network(task.network(), folder / NETWORK, task.probe)
    run.finished = True
    run.write(folder)
    drop_checkpoints(folder)
    console.print(f"Wrote {folder}")


def _digest(cases: Sequence[Case]) -> str:
    used = [(case.path.name, case.label, case.split) for case in cases if case.split in ("train", "val")]
    return hashlib.sha256(repr(used).encode()).hexdigest()[:12]
