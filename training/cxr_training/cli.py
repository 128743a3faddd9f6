"""The cxr-train command. Each subcommand imports what it needs, so that --help is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cxr_daemon.errors import CxrError

if TYPE_CHECKING:
    from cxr_daemon.labels.case import Case

app = typer.Typer(
    help="Train, evaluate and export model bundles for cxr-daemon.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[
    Path, Argument(exists=True, help="A labels CSV, a folder that holds one, or a folder of class folders.")
]
Runs = Annotated[list[Path], Argument(exists=True, file_okay=False, help="Run folders of cxr-train fit.")]
Changes = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of the recipe.")]
Scout = Annotated[
    Path | None,
    Option(exists=True, help="The pixel check: a run of its recipe, or a bundle. [default: the shipped one]"),
]
Model = Annotated[Path | None, Option(exists=True, help="A bundle. [default: the shipped one]")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds training. It does not move the splits.")]
Threads = Annotated[int, Option(min=0, help="Processor threads; 0 for all.")]
Sensitivity = Annotated[float, Option(min=0.01, max=1, help="The least share of abnormal validation chests to flag.")]
Name = Annotated[str, Option(help="The model's name in results.")]


@app.command()
def recipes() -> None:
    """List the recipes with their settings."""
    from cxr_training.recipes import RECIPES

    for name, recipe in RECIPES.items():
        print(f"{name}\n  {recipe.model_dump_json()}")


@app.command()
def check(data: Data) -> None:
    """Read the labels and every image, and count each class in each split."""
    from collections import Counter

    from cxr_daemon.labels.case import SPLITS
    from cxr_training.data.images import picture_of
    from cxr_training.progress import markdown, progress

    cases = _read(data)
    for case in progress(cases, "Reading images"):
        picture_of(case)
        if case.lung_mask:
            picture_of(case, case.lung_mask)
    counts = Counter((case.label, case.split) for case in cases)
    labels = sorted({case.label for case in cases})
    print(markdown([{"class": label, **{split: str(counts[label, split]) for split in SPLITS}} for label in labels]))


@app.command()
def fit(
    recipe: Annotated[str, Argument(help="One of cxr-train recipes.")],
    data: Data,
    out: Annotated[Path, Option(file_okay=False, help="The run folder. Repeat the command to resume.")],
    changes: Changes = None,
    leave_out: Annotated[list[str] | None, Option(metavar="SOURCE", help="Keep a whole source out.")] = None,
    scout: Scout = None,
    seed: Seed = 0,
    threads: Threads = 0,
) -> None:
    """Train one network by a recipe."""
    from cxr_training import backend
    from cxr_training.recipes import recipe_named

    settings, cases = recipe_named(recipe, changes or []), _read(data)
    backend.start(threads)
    from cxr_training.fit import fit

    fit(recipe, settings, cases, out, seed, leave_out or [], scout)


@app.command()
def finetune(
    data: Data,
    out: Annotated[Path, Option(file_okay=False, help="Gets a run for each member, and the bundle in bundle/.")],
    model: Model = None,
    name: Name = "cxr-local",
    sensitivity: Sensitivity = 0.9,
    changes: Changes = None,
    seed: Seed = 0,
    threads: Threads = 0,
) -> None:
    """Adapt a bundle to your images, and export the result."""
    from cxr_daemon.inference import DEFAULT_BUNDLE, Bundle
    from cxr_training import backend
    from cxr_training.export import check_destination

    bundle, cases = Bundle.load(model or DEFAULT_BUNDLE), _read(data)
    check_destination(out / "bundle")
    backend.start(threads)
    from cxr_training.fit import fine_tune

    for member in bundle.manifest.members:
        fine_tune(bundle, member, cases, out / member.name, seed, changes or [])
    export(data, [out / each.name for each in bundle.manifest.members], out / "bundle", bundle.path, name, sensitivity)
    from cxr_training.evaluation.compare import before_and_after
    from cxr_training.progress import markdown

    print(markdown(before_and_after(bundle, Bundle.load(out / "bundle"), cases)))


@app.command()
def export(
    data: Data,
    runs: Runs,
    out: Annotated[Path, Option(file_okay=False, help="The bundle's folder, new or empty.")],
    scout: Scout = None,
    name: Name = "cxr-local",
    sensitivity: Sensitivity = 0.9,
) -> None:
    """Make runs into a bundle, with its calibration and thresholds set on the validation split."""
    from cxr_training.export import export
    from cxr_training.stored import find_pixel_check

    bundle = export(runs, find_pixel_check(scout), _read(data), out, name, sensitivity)
    print(f"Wrote {bundle.id} to {out}, with a threshold of {bundle.threshold:.3f}")


@app.command()
def evaluate(
    data: Data,
    model: Model = None,
    out: Annotated[Path, Option(dir_okay=False, help="The HTML report; a JSON file goes beside it.")] = Path(
        "report.html"
    ),
    split: Annotated[list[str] | None, Option(help="A split to measure. [default: test, external]")] = None,
    sample: Annotated[int, Option(min=1, help="Chests for the tests that alter images.")] = 300,
    examples: Annotated[bool, Option(help="Show a few of the images, with their findings outlined.")] = False,
    threads: Threads = 0,
) -> None:
    """Measure a bundle as the daemon runs it, and write an HTML report."""
    from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
    from cxr_daemon.inference.engine import open_engine
    from cxr_daemon.labels.measures import decimal, percent
    from cxr_daemon.labels.table import read_split
    from cxr_training.evaluation.figures import evaluate
    from cxr_training.evaluation.report import write_report

    if out.suffix != ".html":
        raise typer.BadParameter("the report's name must end in .html", param_hint="--out")
    splits = [read_split(word, "--split") for word in split or ["test", "external"]]
    bundle, cases = Bundle.load(model or DEFAULT_BUNDLE), [case for case in _read(data) if case.split in splits]
    figures, results = evaluate(Analyser(bundle, open_engine(bundle, threads=threads)), cases, sample)
    write_report(bundle, figures, results, out, examples)
    for name, s in figures.by_split.items():
        print(
            f"{name}: AUC {decimal(s.auc)}, sensitivity {percent(s.sensitivity)}, specificity {percent(s.specificity)}"
        )
    for name, by_source in figures.findings.items():
        for source, each in by_source.items():
            print(f"{name}, {source}: AUC {decimal(each.auc)}, peak inside a box {percent(each.peak_in_box)}")
    print(f"Wrote {out}")


@app.command()
def compare(data: Data, runs: Runs, scout: Scout = None) -> None:
    """Compare runs on the validation split and on the sources that they left out."""
    from cxr_training.evaluation.compare import compare
    from cxr_training.progress import markdown
    from cxr_training.stored import find_pixel_check

    print(markdown(compare(runs, find_pixel_check(scout), _read(data))))


@app.command()
def papers(data: Data, runs: Runs) -> None:
    """Measure runs of the papers' recipes as the papers did, and on healthy chests from outside."""
    from cxr_training.evaluation.papers import paper_figures
    from cxr_training.progress import markdown

    cases = _read(data)
    print(markdown([paper_figures(folder, cases) for folder in runs]))


def _read(data: Path) -> "list[Case]":
    from cxr_training.data.labels import read_cases

    return read_cases(data)


def main() -> None:
    try:
        app()
    except (CxrError, OSError) as error:
        sys.exit(f"cxr-train: {error}")
