"""Cases from a site's own store."""

import socket
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.labels import Label, LabelledBy
from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.quality.live_labels import label_new_reports
from cxr_daemon.quality.validation.cases import Case, combined, scoring_of
from cxr_daemon.quality.validation.report import Validation, validate
from cxr_daemon.store import labels
from cxr_daemon.store.database import Database
from cxr_daemon.store.labels import JudgedImage

MOST_LABELLED, MOST_UNLABELLED = 20_000, 5_000
"""How many of the latest images count. With so many, an interval is about one point wide."""
_MOSTLY = 0.8


@dataclass(frozen=True)
class LiveCases:
    live: list[Case]
    candidate: list[Case]


def live_cases(database: Database, since: float, address: str | None = None) -> LiveCases:
    """Make a case of each study, oldest first. Cases link to the worklist at `address`, if there is one."""
    images = labels.judged_images(database, since, True, MOST_LABELLED)
    images += labels.judged_images(database, since, False, MOST_UNLABELLED)
    by_study = defaultdict(list)
    for image in sorted(images, key=lambda image: image.id):
        by_study[image.study_id].append(image)
    cases = LiveCases([], [])
    model = next((image.verdict.model for image in images if image.verdict.model), "")
    for own in by_study.values():
        # An image that gave no picture names no model. It counts against the one that was in use then.
        model = next((image.verdict.model for image in reversed(own) if image.verdict.model), model)
        cases.live.append(_case(own, [image.verdict for image in own], model, address))
        if candidate := next((image.candidate.model for image in reversed(own) if image.candidate), None):
            scored = [image for image in own if image.candidate and image.candidate.model == candidate]
            verdicts = [image.candidate for image in scored if image.candidate]
            cases.candidate.append(_case(scored, verdicts, candidate, address, cases.live[-1].label))
    return cases


def validate_site(database: Database, config: Config, since: float, aim: float, address: str | None) -> Validation:
    label_new_reports(database, config, MOST_LABELLED)
    cases = live_cases(database, since, address)
    source = "This site's own studies."
    if arrivals := [case.arrived for case in cases.live if case.arrived]:
        first, last = date.fromtimestamp(min(arrivals)), date.fromtimestamp(max(arrivals))
        source = f"This site's own studies, from {first} to {last}. Cases have their numbers from the worklist."
    return validate(source, cases.live, aim, cases.candidate, cautions=_cautions(cases.live))


def worklist_address(config: Config) -> str | None:
    web = config.web
    if web is None:
        return None
    host = web.host
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    elif ":" in host:
        host = f"[{host}]"
    if web.tls:
        return f"https://{host}:{web.port}"
    return f"http://{host}:{web.port}"


def _case(
    images: Sequence[JudgedImage],
    verdicts: Sequence[Verdict],
    model: str | None,
    address: str | None,
    label: Label | None = None,
) -> Case:
    deciding, scoring = combined([scoring_of(verdict.model or model or "unknown", verdict) for verdict in verdicts])
    image = images[deciding]
    link = None
    if address is not None:
        link = f"{address}/studies/{image.study_id}"
    return Case(
        number=image.study_id,
        scoring=scoring,
        label=label or _label(images, image),
        traits=image.traits,
        patient=str(image.patient),
        arrived=images[0].received_at,
        reported=image.reported_at,
        link=link,
        identity={"accession": image.accession},
    )


def _label(images: Sequence[JudgedImage], deciding: JudgedImage) -> Label | None:
    """Label a study as its deciding image, unless a radiologist has called another of its images abnormal."""
    for image in (deciding, *images):
        if image.label and image.label.abnormal and image.label.labelled_by is LabelledBy.RADIOLOGIST:
            return image.label
    return deciding.label


def _cautions(cases: Sequence[Case]) -> list[str]:
    labelled = sum(case.label is not None for case in cases)
    if 0 < labelled < _MOSTLY * len(cases):
        return [
            f"Only {labelled:,} of these {len(cases):,} studies have a label. "
            "The figures hold only if studies get one whether or not they are flagged."
        ]
    return []
