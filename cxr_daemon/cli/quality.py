"""Testing the model on a site's own images."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, AsJson, ConfigFile, audit, print_json, site, with_progress
from cxr_daemon.errors import LabelError
from cxr_daemon.terminal import printable

if TYPE_CHECKING:
    from cxr_daemon.quality.validation import Case

app = typer.Typer()


@app.command()
def label_reports(
    reports: Annotated[Path, typer.Argument(help="A CSV with the columns accession and report.", readable=False)],
    as_json: AsJson = False,
    phrases: Annotated[Path | None, typer.Option(help="A TOML file of your own phrases.")] = None,
) -> None:
    """Say which findings each report affirms, denies or doubts."""
    from cxr_daemon.quality.report_table import read_reports
    from cxr_daemon.quality.reports import Labeller

    labeller = Labeller(phrases)
    rows = list(read_reports(reports))  # so that a bad row stops the command before it prints anything
    if not rows:
        raise LabelError(f"{reports} has no rows under its header")
    labelled = ((row["accession"], labeller.label(row["report"])) for _, row in rows)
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
        Path | None, typer.Argument(help="A labels CSV, or a folder with labels.csv. Unset: the worklist's feedback.")
    ] = None,
    sensitivity: Annotated[float, typer.Option(min=0.01, max=1, help="Find the threshold for this sensitivity.")] = 0.9,
    model: Annotated[Path | None, typer.Option(help="With labels: a bundle's folder to test.")] = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", envvar="CXR_DAEMON_CONFIG", help="The configuration file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report sensitivity and specificity on your own cases."""
    from cxr_daemon.quality import validation

    if labels:
        cases = _from_labels(labels, config, model)
    elif model:
        raise typer.BadParameter("--model needs a labels CSV; to compare on feedback, set [model] candidate")
    else:
        with site(config or DEFAULT_CONFIG) as (_, database, _spool):
            cases = validation.from_feedback(database)
    reports = validation.assess(cases, sensitivity)
    for report in reports:
        print_json(dataclasses.asdict(report)) if as_json else print(validation.in_words(report), end="\n\n")
    if not as_json and not reports:
        print("Too few cases: there is no feedback yet.")
    elif not as_json and not labels:
        print("These figures hold only if readers judge studies whether or not they are flagged.")


@app.command()
def export_feedback(
    folder: Annotated[Path, typer.Argument(help="A new folder.")], config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Write the images with feedback, and labels, for cxr-train."""
    from cxr_daemon.quality.export import export_feedback

    with site(config) as (settings, database, spool):
        written, gone = export_feedback(database, spool, settings.limits, folder)
        audit(database, "export", f"{written} images")
    print(
        f"Wrote {written} images and labels.csv to {folder}." + (f" {gone} more are no longer stored." if gone else "")
    )


def _from_labels(labels: Path, config: Path | None, model: Path | None) -> list["Case"]:
    from cxr_daemon.cli.analyze import settings_for_files
    from cxr_daemon.pipeline.files import FileAnalyser
    from cxr_daemon.quality.validation import Case, read_labels

    truth = read_labels(labels)
    with FileAnalyser(len(truth)) as analyser:
        results = with_progress(analyser.analyse(settings_for_files(config, {"bundle": model}), truth), len(truth))
        return [Case(each.model, truth[each.path], each.verdict.outcome, each.verdict.score) for each in results]
