"""The one path from pictures to verdicts."""

from collections.abc import Mapping, Sequence

import numpy as np

from cxr_daemon.domain.pictures import MIN_SIDE
from cxr_daemon.domain.verdict import Outcome, Picture, Verdict
from cxr_daemon.errors import ModelError
from cxr_daemon.inference import scoring
from cxr_daemon.inference.activation import activation_map
from cxr_daemon.inference.bundle import Bundle
from cxr_daemon.inference.engine import Engine
from cxr_daemon.inference.features import describe
from cxr_daemon.inference.manifest import CHECK_CLASSES, Manifest
from cxr_daemon.inference.pixels import SIDE, Array, Prepared, prepare
from cxr_daemon.inference.views import frame

Outputs = Mapping[str, Array]

_LEAST_RANGE = 12
_REASONS = {
    "too_small": f"the image is under {MIN_SIDE} pixels wide or high",
    "blank": "the image is blank",
    "rotated": "the image looks like a chest that is rotated or upside down",
    "negative": "the image looks like a chest shown as a negative",
    "not_frontal_chest": "the image does not look like a frontal chest X-ray",
}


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
        self._score(picture, prepared, outputs)
        self._activation(prepared, outputs)

    def analyse(self, pictures: Sequence[Picture]) -> list[Verdict]:
        faults = [_plain_fault(picture) for picture in pictures]
        usable = [picture for picture, fault in zip(pictures, faults, strict=True) if not fault]
        prepared = [prepare(picture) for picture in usable]
        verdicts = map(self._judge, usable, prepared, self._run(prepared))
        return [self._refuse(fault) if fault else next(verdicts) for fault in faults]

    def _run(self, prepared: Sequence[Prepared]) -> list[Outputs]:
        if not prepared:
            return []
        outputs = self.engine.run(np.stack([each.pixels for each in prepared]))
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise ModelError(f"the model {self.bundle.id} gave a value that is not a number")
        return [{name: values[index] for name, values in outputs.items()} for index in range(len(prepared))]

    def _judge(self, picture: Picture, prepared: Prepared, outputs: Outputs) -> Verdict:
        check = scoring.softmax(outputs["check"])
        if check[0] < self._manifest.frontal_threshold:
            return self._refuse(CHECK_CLASSES[1 + int(check[1:].argmax())])
        return self._score(picture, prepared, outputs)

    def _refuse(self, code: str) -> Verdict:
        return Verdict(Outcome.NOT_ANALYSED, reason=_REASONS[code], reason_code=code, model=self.bundle.id)

    def _score(self, picture: Picture, prepared: Prepared, outputs: Outputs) -> Verdict:
        manifest = self._manifest
        logits = member_logits(manifest, outputs)
        by_class = scoring.probabilities(logits, manifest.calibration)
        by_member = scoring.calibrated(scoring.log_odds(logits), manifest.calibration)
        score = float(1 - by_class[-1])
        flagged = score >= self.threshold
        return Verdict(
            Outcome.FLAGGED if flagged else Outcome.NOT_FLAGGED,
            model=self.bundle.id,
            score=score,
            threshold=self.threshold,
            label=scoring.suspected_class(logits, by_class, manifest) if flagged else None,
            probabilities=dict(zip(manifest.classes, by_class.tolist(), strict=True)),
            member_scores={m.name: s for m, s in zip(manifest.members, by_member.tolist(), strict=True)},
            activation=self._activation(prepared, outputs) if flagged else None,
            features=describe(picture.shape, prepared, outputs["lungs"]),
        )

    def _activation(self, prepared: Prepared, outputs: Outputs) -> Picture:
        return activation_map(
            (outputs[f"{member.name}/maps"], prepared.box.part(frame(member.view, outputs["lungs"])))
            for member in self._manifest.members
        )


def member_logits(manifest: Manifest, outputs: Outputs) -> Array:
    """(..., member, class), from an engine's outputs for one picture or for a batch."""
    return np.stack([outputs[f"{member.name}/logits"] for member in manifest.members], axis=-2)


def _plain_fault(picture: Picture) -> str | None:
    if min(picture.shape) < MIN_SIDE:
        return "too_small"
    return "blank" if np.ptp(picture) < _LEAST_RANGE else None
