"""A validation as a whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from cxr_daemon.errors import LabelError
from cxr_daemon.quality.validation.assessment import Assessment, assess
from cxr_daemon.quality.validation.cases import Case
from cxr_daemon.quality.validation.comparison import Comparison, compare


@dataclass(frozen=True)
class Unused:
    """A row of the site's table that is in no figure."""

    number: int
    name: str
    """Its accession number or file, which is written out only when asked for."""
    reason: str


@dataclass(frozen=True)
class Validation:
    source: str
    """Where the cases came from, as a sentence."""
    cases: dict[str, list[Case]]
    """By model, since the scores of different models do not share a scale."""
    assessments: list[Assessment]
    comparisons: list[Comparison]
    unused: Sequence[Unused] = ()
    cautions: Sequence[str] = ()
    made_at: datetime = field(default_factory=lambda: datetime.now().astimezone())


def validate(
    source: str,
    cases: Sequence[Case],
    sensitivity: float,
    candidate: Sequence[Case] = (),
    unused: Sequence[Unused] = (),
    cautions: Sequence[str] = (),
) -> Validation:
    """Assess each model, starting with that of the last case, and compare a candidate with each of the others.

    What a model scored as a candidate still counts once it is live.
    """
    live, candidates = dict(reversed(_by_model(cases).items())), _by_model(candidate)
    pairs = (compare(live[old], candidates[new]) for new in candidates for old in live if old != new)
    by_model = dict(live)
    for model, own in candidates.items():
        by_model[model] = list({case.number: case for case in [*own, *live.get(model, ())]}.values())
    return Validation(
        source=source,
        cases=by_model,
        assessments=[assess(model, own, sensitivity) for model, own in by_model.items()],
        comparisons=[comparison for comparison in pairs if comparison],
        unused=sorted(unused, key=lambda row: row.number),
        cautions=cautions,
    )


def require_scores(cases: Sequence[Case], unused: Sequence[Unused]) -> None:
    """Refuse to make figures of cases that all lack a score, and name the commonest causes."""
    if any(case.scoring.score is not None for case in cases):
        return
    reasons = Counter([row.reason for row in unused] + [case.scoring.reason or "" for case in cases])
    causes = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(3))
    raise LabelError(f"nothing got a score, so there are no figures: {causes}")


def _by_model(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """Sort cases by model. The model of the last case comes last."""
    by_model: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_model[case.scoring.model].append(case)
    if cases:
        by_model[cases[-1].scoring.model] = by_model.pop(cases[-1].scoring.model)
    return dict(by_model)
