"""proposal.json: each model's proposed plans, from a validation to the administrator who accepts one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cxr_daemon.domain.thresholds import Rule
from cxr_daemon.errors import LabelError
from cxr_daemon.quality.validation.assessment import Assessment

FILE = "proposal.json"


@dataclass(frozen=True)
class Plans:
    recommended: str
    plans: dict[str, list[Rule]]


_BY_MODEL = TypeAdapter(dict[str, Plans])


def write_proposal(assessments: Sequence[Assessment], folder: Path) -> None:
    """Write the plans, if there are any. Those of an earlier run must not outlive their page."""
    by_model = {
        each.model: Plans(each.proposal.recommended, {str(plan.name): plan.bare_rules for plan in each.proposal.plans})
        for each in assessments
        if each.proposal.recommended
    }
    if by_model:
        (folder / FILE).write_bytes(_BY_MODEL.dump_json(by_model, indent=2, exclude_none=True))
    else:
        (folder / FILE).unlink(missing_ok=True)


def read_proposal(path: Path) -> dict[str, Plans]:
    if path.is_dir():
        path /= FILE
    try:
        return _BY_MODEL.validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise LabelError(f"cannot read {path}: {error.strerror}; too few cases give no proposal") from error
    except UnicodeError as error:
        raise LabelError(f"{path} is not UTF-8 text") from error
    except ValidationError as error:
        raise LabelError(f"{path} is not a proposal: {error.errors()[0]['msg']}") from error


def rules_in(proposal: dict[str, Plans], model: str, plan: str | None) -> list[Rule]:
    if model not in proposal:
        raise LabelError(f"the proposal is for {', '.join(proposal)}, and its thresholds mean nothing to {model}")
    plans = proposal[model].plans
    plan = plan or proposal[model].recommended
    if plan not in plans:
        raise LabelError(f"the proposal has no plan {plan!r}; it has {', '.join(plans)}")
    return plans[plan]
