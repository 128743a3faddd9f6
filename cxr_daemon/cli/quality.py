"""Testing the model on a site's own cases."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, AsJson, ConfigFile, audit, print_json, site, with_progress
from cxr_daemon.terminal import printable

if TYPE_CHECKING:
    from cxr_daemon.quality.validation.report import Validation

app = typer.Typer()

AnyConfig = Annotated[
    Path | None, typer.Option("--config", "-c", envvar="CXR_DAEMON_CONFIG", help="The configuration file.")
]
Sensitivity = Annotated[float, typer.Option(min=0.01, max=1, help="Propose thresholds for this sensitivity.")]
Identify = Annotated[bool, typer.Option("--identify", help="Write accession numbers or file names into the files.")]
Phrases = Annotated[Path | None, typer.Option(help="A TOML file of your own phrases for reading reports.")]


@app.command()
def label_reports(
    reports: Annotated[Path, typer.Argument(help="A CSV with the columns accession and report.", readable=False)],
    as_json: AsJson = False,
    phrases: Phrases = None,
) -> None:
    """Say which findings each report affirms, denies or doubts."""
    from cxr_daemon.quality.reports import Labeller
    from cxr_daemon.quality.reports.table import read_reports

    labeller = Labeller(phrases)
    labelled = ((row["accession"], labeller.label(row["report"])) for _, row in read_reports(reports))
    if as_json:
        for accession, labels in labelled:
            print(json.dumps({"accession": accession, **labels.as_json()}))
        return
    for accession, labels in labelled:
        print(printable(f"{accession}: {labels.in_words()}"))
    print("\nThese labels are machine-made. Add --json for the sentence behind each.")


@app.command()
def validate(
    labels: Annotated[
        Path | None, typer.Argument(help="A labels CSV, or a folder of labelled images. Unset: the site's own studies.")
    ] = None,
    sensitivity: Sensitivity = 0.9,
    model: Annotated[Path | None, typer.Option(help="With labels: a bundle's folder to test.")] = None,
    days: Annotated[int | None, typer.Option(min=1, help="Without labels: only the studies of this many days.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write report.html and cases.csv into this folder.")] = None,
    identify: Identify = False,
    config: AnyConfig = None,
    as_json: AsJson = False,
) -> None:
    """Report how well the model does on your own cases, and propose thresholds."""
    if labels and days:
        raise typer.BadParameter("--days is for the site's own studies, and not for a labels file")
    if labels:
        validation = _of_images(labels, config, model, sensitivity, out)
    elif model:
        raise typer.BadParameter("--model needs labelled images; to compare on the site's, set [model] candidate")
    else:
        validation = _of_site(config or DEFAULT_CONFIG, sensitivity, days, exported=bool(out and identify))
    give_out(validation, out, identify, as_json)


@app.command()
def export_feedback(
    folder: Annotated[Path, typer.Argument(help="A new folder.")], config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Write the labelled images, with their labels and findings, for cxr-train."""
    from cxr_daemon.quality.export import export_feedback

    with site(config) as (settings, database, spool):
        written, gone = export_feedback(database, spool, settings, folder)
        audit(database, "export", f"{written} images")
    print(f"Wrote {written} images and labels.csv to {folder}.")
    if gone:
        print(f"{gone} more are no longer stored.")


def give_out(validation: "Validation", out: Path | None, identify: bool, as_json: bool) -> None:
    """Write a validation's files, if there is a folder for them, and print its summary."""
    from cxr_daemon.quality.validation import folder, text

    if out:
        folder.write_folder(validation, out, identify)
    if as_json:
        for each in text.as_json(validation):
            print_json(each)
        return
    for line in text.lines(validation):
        print(printable(line))
    if out:
        print(f"The full report is {out / folder.PAGE}.")
    else:
        print("Add --out FOLDER for the full report, with each group and finding and the missed cases.")


def _of_images(labels: Path, config: Path | None, model: Path | None, aim: float, out: Path | None) -> "Validation":
    from cxr_daemon.cli.analyze import settings_for_files
    from cxr_daemon.quality.labelled_images import read_chests, score_images
    from cxr_daemon.quality.validation.cases import Case
    from cxr_daemon.quality.validation.report import Unused, require_scores, validate

    images = read_chests(labels)
    settings = settings_for_files(config, {"bundle": model})
    results = list(with_progress(score_images(images, settings, out), len(images)))
    cases = [result for result in results if isinstance(result, Case)]
    unused = [result for result in results if isinstance(result, Unused)]
    require_scores(cases, unused)
    return validate(f"{len(images):,} labelled image files, each counted as a study.", cases, aim, unused=unused)


def _of_site(config: Path, aim: float, days: int | None, exported: bool) -> "Validation":
    from cxr_daemon.quality.live_cases import validate_site, worklist_address

    with site(config) as (settings, database, _spool):
        since = 0.0
        if days:
            since = database.now() - days * 86400
        if exported:
            audit(database, "export", "a validation with accession numbers")
        return validate_site(database, settings, since, aim, worklist_address(settings))
