"""Cases from a site's own labelled image files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.labels import Label, LabelledBy
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.thresholds import Traits, traits_of, view_in
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.errors import LabelError
from cxr_daemon.labels import case as labelled
from cxr_daemon.labels.reading import read_labelled
from cxr_daemon.pipeline.files import FileAnalyser
from cxr_daemon.quality.past_images import of_any_age, review_link, save_for_review
from cxr_daemon.quality.validation.cases import Case, scoring_of
from cxr_daemon.quality.validation.report import Unused


def read_chests(path: Path) -> list[labelled.Case]:
    if chests := [image for image in read_labelled(path) if image.label != labelled.NOT_FRONTAL]:
        return chests
    raise LabelError(f"{path} labels no frontal chest")


def score_images(images: Sequence[labelled.Case], config: Config, out: Path | None) -> Iterator[Case | Unused]:
    """Score each image. One that its header rules out is no case. With `out`, missed pictures are kept there."""
    by_path = {image.path: image for image in images}
    with FileAnalyser(len(images)) as analyser:
        results = analyser.analyse(of_any_age(config), by_path, lambda path, header: _traits(by_path[path], header))
        for number, (image, result) in enumerate(zip(images, results, strict=True), start=1):
            if result.verdict.outcome is Outcome.IGNORED:
                yield Unused(number, str(image.path), f"it is not for this model: {result.verdict.reason}")
                continue
            scoring, label, link = scoring_of(result.model, result.verdict), _label(image), None
            if out and label.abnormal and not scoring.flagged:
                save_for_review(analyser.decoders, image.path, out, str(number))
                link = review_link(out, str(number))
            traits = _traits(image, result.header)
            yield Case(number, scoring, label, traits, image.patient, link=link, identity={"file": str(image.path)})


def _label(image: labelled.Case) -> Label:
    if image.is_mined:
        return Label(image.label != "normal", LabelledBy.MACHINE, image.findings)
    return Label(image.label != "normal", LabelledBy.TABLE, image.findings)


def _traits(image: labelled.Case, header: Header | None) -> Traits:
    """Take an image's traits from its header, and what that lacks from its row."""
    row = image.columns
    traits = traits_of(header or Header(), row.get("patientclass", ""))
    age = traits.age
    if age is None and row.get("age", "").replace(".", "", 1).isdecimal():
        age = float(row["age"])
    return replace(
        traits,
        view=traits.view or view_in(image.view),
        device=traits.device or row.get("device", ""),
        age=age,
        sex=traits.sex or row.get("sex", "")[:1].upper(),
    )
