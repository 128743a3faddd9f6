"""A validation as one page that needs no other file, and that holds no patient's identity unless asked to."""

from dataclasses import asdict, dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup

from cxr_daemon import __version__
from cxr_daemon.domain.findings import CATALOGUE
from cxr_daemon.labels import measures
from cxr_daemon.quality.charts import Axis, Point, Series, chart
from cxr_daemon.quality.validation import proposals
from cxr_daemon.quality.validation.assessment import FEW_CASES, Assessment
from cxr_daemon.quality.validation.cases import Case
from cxr_daemon.quality.validation.report import Validation
from cxr_daemon.quality.validation.text import duration
from cxr_daemon.reporting.wording import NOTICE

STYLE_SHEET = Path(__file__).with_name("report.css")
MOST_LISTED = 200
"""How many missed cases the page lists. cases.csv has them all."""
_DIAGONAL = Series([Point(0, 0), Point(1, 1)], "guide", dots=False)


@dataclass(frozen=True)
class Served:
    """What the page has besides when the daemon serves it."""

    style_sheet: str
    download: str
    csrf: str
    may_accept: bool


def render(validation: Validation, identify: bool = False, served: Served | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"duration": duration, "signed": measures.signed, "points": measures.points}
    environment.filters |= {"count": "{:,}".format, "percent": "{:.0%}".format, "as_dict": asdict}
    return environment.get_template("report.html").render(
        validation=validation,
        identify=identify,
        served=served,
        style=Markup(STYLE_SHEET.read_text("utf-8")),
        version=__version__,
        proposals=proposals,
        roc_chart=_roc_chart,
        calibration_chart=_calibration_chart,
        missed=_missed,
        CATALOGUE=CATALOGUE,
        FEW_CASES=FEW_CASES,
        MOST_LISTED=MOST_LISTED,
        NOTICE=NOTICE,
    )


def _missed(cases: list[Case]) -> list[Case]:
    """List the abnormal cases that were not flagged, from the lowest score up."""
    missed = (case for case in cases if case.label and case.label.abnormal and not case.scoring.flagged)
    return sorted(missed, key=lambda case: case.scoring.score or 0)


def _roc_chart(assessment: Assessment) -> Markup:
    series = [_DIAGONAL, Series([Point(*point) for point in assessment.roc], dots=False)]
    rates = assessment.overall.rates
    if rates.sensitivity and rates.specificity:
        found = rates.sensitivity
        flagging = Point(1 - rates.specificity.value, found.value, found.low, found.high, "As it flagged them")
        series.append(Series([flagging], "second", line=False))
    return chart("ROC curve", Axis("Normal studies flagged"), Axis("Abnormal studies flagged"), series)


def _calibration_chart(assessment: Assessment) -> Markup:
    points = [
        Point(each.score, each.abnormal.value, each.abnormal.low, each.abnormal.high, f"{each.studies:,} studies")
        for each in assessment.calibration
    ]
    scores = Axis("Mean score", [(step / 5, f"{step / 5:.1f}") for step in range(6)])
    return chart("Calibration", scores, Axis("Reported abnormal"), [_DIAGONAL, Series(points)])
