"""Analysing files, with no daemon."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import AsJson, print_json, with_progress
from cxr_daemon.errors import CxrError
from cxr_daemon.terminal import print_table

if TYPE_CHECKING:
    from cxr_daemon.config.settings import Config
    from cxr_daemon.domain.findings import Finding
    from cxr_daemon.pipeline.files import FileAnalyser, Result

app = typer.Typer()

_FIELDS = ("outcome", "reason", "score", "label", "probabilities")
_SUFFIXES = {"oru": "hl7", "fhir": "json"}


@app.command()
def analyze(
    paths: Annotated[list[Path], typer.Argument(help="DICOM, PNG or JPEG files, or folders.", readable=False)],
    as_json: AsJson = False,
    model: Annotated[Path | None, typer.Option(help="A bundle's folder, in place of the shipped one.")] = None,
    reports: Annotated[
        Path | None, typer.Option(help="Write the messages for each DICOM file into this folder.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Use this file's model, rules and destinations.")
    ] = None,
    engine: Annotated[str | None, typer.Option(help="onnx or keras.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
) -> None:
    """Analyse files and folders, as the daemon would."""
    from cxr_daemon.pipeline.files import FileAnalyser, walk

    if not (files := list(walk(paths))):
        raise CxrError(f"there is no file in {', '.join(map(str, paths))}")
    with FileAnalyser(len(files)) as analyser:
        settings = settings_for_files(config, {"bundle": model, "engine": engine, "device": device})
        results = analyser.analyse(settings, files)
        if reports:
            results = (
                _with_reports(result, number, reports, settings, analyser) for number, result in enumerate(results, 1)
            )
        if as_json:
            for result in results:
                fields = {name: getattr(result.verdict, name) for name in _FIELDS}
                if result.verdict.threshold_rule:
                    fields["threshold_rule"] = result.verdict.threshold_rule
                findings = [_as_json(finding) for finding in result.verdict.findings]
                print_json({"path": str(result.path), **fields, "model": result.model, "findings": findings})
        else:
            _print_for_people(with_progress(results, len(files)))


def _as_json(finding: "Finding") -> dict[str, object]:
    regions = [dataclasses.asdict(region) for region in finding.regions]
    return {"name": finding.name, "score": finding.score, "flagged": finding.flagged, "regions": regions}


def settings_for_files(path: Path | None, overrides: dict[str, object]) -> "Config":
    from cxr_daemon.config.loading import load_config, parse

    peer = {"host": "localhost", "port": 1}
    destinations = [
        {"name": "pacs", "kind": "dicom", "ae_title": "PACS", **peer},
        {"name": "ris", "kind": "hl7", **peer},
    ]
    plain = {"data_dir": ".", "listener": {"allowed_callers": ["ANY"]}, "destinations": destinations}
    config = load_config(path) if path else parse(plain)
    model = config.model.model_dump(exclude_unset=True) | {key: value for key, value in overrides.items() if value}
    if overrides["bundle"]:
        model |= {"threshold": None, "threshold_bundle": None, "ray": None}  # they belong to the configured bundle
    return config.model_copy(update={"model": parse(plain | {"model": model}, "the options").model})


def _with_reports(result: "Result", number: int, folder: Path, config: "Config", analyser: "FileAnalyser") -> "Result":
    from cxr_daemon import reporting
    from cxr_daemon.domain.records import Report
    from cxr_daemon.pipeline.originals import read_original

    if result.header is None:
        return result
    report = Report(result.header, result.verdict)

    original = read_original(result.path, result.verdict, config.destinations, analyser.decoders)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for destination in (each for each in config.destinations if each.takes(result.verdict.outcome)):
            for message in reporting.messages(report, destination, original):
                name = f"{number}-{result.path.stem[:80]}.{destination.name}.{message.format}"
                (folder / f"{name}.{_SUFFIXES.get(message.format, 'dcm')}").write_bytes(message.payload)
    except OSError as error:
        raise CxrError(f"cannot write reports to {folder}: {error.strerror}") from error
    return result


def _print_for_people(results: Iterable["Result"]) -> None:
    from cxr_daemon.reporting.wording import NOTICE, STATES, not_looked_for, summary

    done = list(results)
    print_table(("File", "Outcome", "Score", "Detail"), ((result.path, *summary(result.verdict)) for result in done))
    counts = Counter(STATES[result.verdict.outcome].lower() for result in done)
    print(f"\n{', '.join(f'{count} {state}' for state, count in counts.items())}. Model {done[0].model}.")
    scored = next((result.verdict for result in done if result.verdict.score is not None), None)
    if scored and (limits := not_looked_for(finding.name for finding in scored.findings)):
        print(limits)
    print(NOTICE)
