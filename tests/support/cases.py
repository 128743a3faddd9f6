"""Made-up cases for validations."""

import numpy as np

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.labels import Label, LabelledBy
from cxr_daemon.domain.thresholds import Traits
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.quality.validation.cases import Case, FindingScore, Scoring


def case(number, abnormal, score, model="m/1", findings=None, **more):
    outcome = Outcome.NOT_ANALYSED if score is None else Outcome.FLAGGED if score >= 0.5 else Outcome.NOT_FLAGGED
    reason = "the image is blank" if score is None else None
    truths, scores = {}, {}
    for name, (truth, value) in (findings or {}).items():
        truths[name] = truth
        if value is not None:
            scores[name] = FindingScore(value, value >= 0.5)
    label = None if abnormal is None else Label(abnormal, LabelledBy.MACHINE, truths)
    return Case(number, Scoring(model, outcome, score, 0.5, None, reason, scores), label, **more)


def hospital(size, seed=0, model="m/1", apart=2.5):
    """Cases whose AP films score higher than their PA films. The seed fixes all but the scores."""
    rng, noise = np.random.default_rng(seed), np.random.default_rng([seed, *model.encode()])
    cases = []
    for number in range(1, size + 1):
        abnormal, view = bool(rng.random() < 0.35), str(rng.choice(["AP", "PA"]))
        effusion, nodule = (abnormal and bool(rng.random() < share) for share in (0.4, 0.1))
        logits = noise.normal([apart * (abnormal - 0.5) + {"AP": 1, "PA": -0.6}[view], 3 * effusion - 2])
        score, effusion_score = (1 / (1 + np.exp(-logits))).tolist()
        traits = Traits(
            view, f"Room {rng.integers(1, 4)}", "emergency", rng.uniform(10, 95), str(rng.choice(["F", "M"]))
        )
        arrived = 1.7e9 + 300 * number
        findings = {FindingName.EFFUSION: (effusion, effusion_score), FindingName.NODULE_MASS: (nodule, None)}
        times = {"arrived": arrived, "reported": arrived + rng.uniform(600, 7200)}
        identity = {"accession": f"ACC{number}"}
        cases.append(case(number, abnormal, score, model, findings, traits=traits, identity=identity, **times))
    return cases
