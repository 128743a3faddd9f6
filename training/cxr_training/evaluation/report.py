"""An evaluation as one HTML file that needs nothing else, with its figures as JSON beside it."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cxr_daemon.inference import Bundle
from cxr_daemon.labels.case import SPLITS
from cxr_daemon.labels.measures import decimal, percent
from cxr_training.evaluation import charts
from cxr_training.evaluation.figures import Figures
from cxr_training.evaluation.measure import Result
from cxr_training.export import RUNS

_EXAMPLES = 6


def write_report(bundle: Bundle, figures: Figures, results: Sequence[Result], out: Path, examples: bool) -> None:
    splits = {split: rows for split in SPLITS if (rows := [r for r in results if r.case.split == split])}
    histories = {}
    if (bundle.path / RUNS).exists():
        histories = {member: run["history"] for member, run in json.loads((bundle.path / RUNS).read_bytes()).items()}
    flagged = [result for result in results if result.flagged and examples]
    shown = flagged[:: max(len(flagged) // _EXAMPLES, 1)][:_EXAMPLES]
    templates = Environment(
        loader=PackageLoader("cxr_training.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"percent": percent, "decimal": decimal}
    page = templates.get_template("report.html").render(
        figures=figures,
        curves=charts.training_curves(histories) if histories else None,
        roc=charts.roc_and_calibration(splits, figures.threshold),
        confusion=charts.confusion_matrices(splits),
        maps=charts.examples(shown) if shown else None,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, encoding="utf-8")
    out.with_suffix(".json").write_text(json.dumps(asdict(figures), indent=1) + "\n")
