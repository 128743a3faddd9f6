"""The one path from pictures to verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cxr_daemon.domain.pictures import MIN_SIDE
from cxr_daemon.domain.verdict import Outcome, Picture, Verdict
from cxr_daemon.errors import ModelError
from cxr_daemon.inference import scoring
from cxr_daemon.inference.activation import activation_map
from cxr_daemon.inference.bundle import Bundle
from cxr_daemon.inference.engine import Engine
from cxr_daemon.inference.features import describe
from cxr_daemon.inference.findings import Outputs, find_findings
from cxr_daemon.inference.manifest import Network
from cxr_daemon.inference.pixel_check import PixelCheck
from cxr_daemon.inference.pixels import SIDE, Array, Prepared, prepare, prepare_part
from cxr_daemon.inference.regions import Anatomy
from cxr_daemon.inference.views import frame_around

_LEAST_RANGE = 12
_AMPLE_SIDE = 320
"""How many pixels a small chest is to have across when its image is decoded again."""
_REASONS = {
    "too_small": f"the image is under {MIN_SIDE} pixels wide or high",
    "small_chest": f"the chest in the image is under {MIN_SIDE} pixels wide or high",
    "blank": "the image is blank",
    "rotated": "the image looks like a chest that is rotated or upside down",
    "negative": "the image looks like a chest shown as a negative",
    "not_frontal_chest": "the image does not look like a frontal chest X-ray",
    "partial_chest": "the image looks like part of a chest, with much of the lungs cut off",
    "overlay": "the image looks like a chest under a heat map or another overlay",
}


@dataclass(frozen=True)
class Context:
    """What is known of a picture besides its pixels."""

    patient_orientation: str = ""
    """The header's Patient Orientation, such as L\\F."""
    threshold: float | None = None
    """The threshold for this picture, in place of the analyser's."""
    decode: Callable[[int], Picture] | None = None
    """Decodes the same image again, reduced to no less than the given shorter side. It is called for a small chest."""


class Analyser:
    def __init__(self, bundle: Bundle, engine: Engine, threshold: float | None = None) -> None:
        self.bundle = bundle
        self.engine = engine
        self.threshold = bundle.threshold if threshold is None else threshold
        self._manifest = bundle.manifest

    def warm_up(self) -> None:
        """Take a made-up picture through every step, so that the first real one is as quick as the rest."""
        picture = np.random.default_rng(0).integers(0, 256, (2 * SIDE, 2 * SIDE), dtype=np.uint8)
        prepared = prepare(picture)
        for _ in range(2):  # ONNX Runtime plans its memory on the second run
            (outputs,) = self._run([prepared])
        self._score(picture, prepared, outputs, _check(outputs), Context(threshold=0))

    def analyse(self, pictures: Sequence[Picture], contexts: Sequence[Context] | None = None) -> list[Verdict]:
        """Give a verdict for each picture. `contexts`, if given, has one for each picture too."""
        contexts = contexts or [Context()] * len(pictures)
        verdicts = {}
        prepared = {}
        for index, picture in enumerate(pictures):
            if fault := _plain_fault(picture):
                verdicts[index] = self._refuse(fault)
            else:
                prepared[index] = prepare(picture)
        for index, outputs in zip(prepared, self._run(list(prepared.values())), strict=True):
            verdicts[index] = self._judge(pictures[index], prepared[index], outputs, contexts[index])
        return [verdicts[index] for index in range(len(pictures))]

    def _run(self, prepared: Sequence[Prepared]) -> list[Outputs]:
        if not prepared:
            return []
        outputs = self.engine.run(np.stack([each.pixels for each in prepared]))
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise ModelError(f"the model {self.bundle.id} gave a value that is not a number")
        return [{name: values[index] for name, values in outputs.items()} for index in range(len(prepared))]

    def _judge(self, picture: Picture, prepared: Prepared, outputs: Outputs, context: Context) -> Verdict:
        check = _check(outputs)
        if closer := self._closer_look(picture, prepared, check, context):
            picture, prepared = closer
            (outputs,) = self._run([prepared])
            check = _check(outputs)
        if fault := check.refusal(self._manifest.frontal_threshold):
            return self._refuse(fault)
        if closer and _shorter_side(picture, prepared) < MIN_SIDE:
            return self._refuse("small_chest")
        return self._score(picture, prepared, outputs, check, context)

    def _closer_look(
        self, picture: Picture, prepared: Prepared, check: PixelCheck, context: Context
    ) -> tuple[Picture, Prepared] | None:
        """If the chest fills little of the picture, cut it out of a picture that is fine enough for it."""
        if self._manifest.format < 3:
            return None  # their pixel checks cannot find a small chest, and their scores must stay as they were
        chest = check.small_chest()
        if chest:
            prepared = prepared._replace(box=prepared.box.part(chest))
        have = _shorter_side(picture, prepared)
        finer = picture
        if context.decode and have < SIDE < min(picture.shape):
            finer = context.decode(round(min(picture.shape) * _AMPLE_SIDE / have))
        if not chest and finer.shape == picture.shape:
            return None
        return finer, prepare_part(finer, prepared.box)

    def _refuse(self, code: str) -> Verdict:
        return Verdict(Outcome.NOT_ANALYSED, reason=_REASONS[code], reason_code=code, model=self.bundle.id)

    def _score(
        self, picture: Picture, prepared: Prepared, outputs: Outputs, check: PixelCheck, context: Context
    ) -> Verdict:
        manifest = self._manifest
        logits = member_logits(manifest.members, outputs)
        by_class = scoring.probabilities(logits, manifest.calibration)
        by_member = scoring.calibrated(scoring.log_odds(logits), manifest.calibration)
        score = float(1 - by_class[-1])
        threshold = self.threshold if context.threshold is None else context.threshold
        anatomy = Anatomy(prepared.box, check.lungs, check.side_at_left(context.patient_orientation))
        outcome, label, activation = Outcome.NOT_FLAGGED, None, None
        if score >= threshold:
            outcome = Outcome.FLAGGED
            label = scoring.suspected_class(logits, by_class, manifest)
            activation = self._activation(anatomy, outputs)
        return Verdict(
            outcome,
            model=self.bundle.id,
            score=score,
            threshold=threshold,
            label=label,
            probabilities=dict(zip(manifest.classes, by_class.tolist(), strict=True)),
            member_scores=dict(zip((member.name for member in manifest.members), by_member.tolist(), strict=True)),
            activation=activation,
            features=describe(picture.shape, prepared, outputs["lungs"]),
            findings=find_findings(manifest, outputs, outcome == Outcome.FLAGGED, anatomy),
        )

    def _activation(self, anatomy: Anatomy, outputs: Outputs) -> Picture:
        return activation_map(
            (member, outputs[f"{member.name}/maps"], anatomy.shown.part(frame_around(member.view, anatomy.lungs)))
            for member in self._manifest.members
        )


def _check(outputs: Outputs) -> PixelCheck:
    return PixelCheck(outputs["check"], outputs["lungs"])


def _shorter_side(picture: Picture, prepared: Prepared) -> float:
    """Count the picture's own pixels along the shorter side of the part that was prepared."""
    return min(picture.shape[0] * prepared.box.height, picture.shape[1] * prepared.box.width)


def member_logits(members: Sequence[Network], outputs: Outputs) -> Array:
    """Stack (..., member, class) logits from an engine's outputs for one picture or for a batch."""
    return np.stack([outputs[f"{member.name}/logits"] for member in members], axis=-2)


def _plain_fault(picture: Picture) -> str | None:
    if min(picture.shape) < MIN_SIDE:
        return "too_small"
    return "blank" if np.ptp(picture) < _LEAST_RANGE else None
