"""A run folder: what was asked for, how it went, and the trained network."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.inference.manifest import FindingSettings
from cxr_training.errors import TrainingError
from cxr_training.recipes import Recipe

RECORD = "run.json"
NETWORK = "network"


class Plan(BaseModel):
    """All that decides the result. A run resumes only under the same plan."""

    name: str
    recipe: Recipe
    seed: int
    left_out: list[str] = []
    start: str | None = None
    """The bundle that fine-tuning began from."""
    findings: dict[FindingName, FindingSettings] = {}
    """What that bundle reported."""
    classes: tuple[str, ...]
    data_digest: str


class Run(BaseModel):
    plan: Plan
    history: list[dict[str, float]] = []
    finished: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / RECORD).read_bytes())
        except (OSError, ValidationError) as error:
            raise TrainingError(f"{folder} is not a run of cxr-train fit: it has no readable {RECORD}") from error

    @classmethod
    def read_finished(cls, folder: Path) -> Self:
        run = cls.read(folder)
        if not run.finished:
            raise TrainingError(f"the run {folder} is unfinished: repeat its cxr-train fit command to resume it")
        return run

    @classmethod
    def read_classifier(cls, folder: Path) -> Self:
        """Read a finished run whose network scores chests, which the pixel check does not."""
        run = cls.read_finished(folder)
        if run.plan.recipe.family == "scout":
            raise TrainingError(f"{folder} is a run of the pixel check: give it with --scout")
        return run

    @classmethod
    def begin(cls, folder: Path, plan: Plan) -> Self:
        """A new run, or the one in the folder if it has the same plan."""
        folder.mkdir(parents=True, exist_ok=True)
        run = cls.read(folder) if (folder / RECORD).exists() else cls(plan=plan)
        differing = [key for key, value in plan if value != getattr(run.plan, key)]
        if differing:
            raise TrainingError(f"{folder} holds a run that differs in {', '.join(differing)}: choose another folder")
        return run

    def write(self, folder: Path) -> None:
        partial = folder / f"{RECORD}.partial"
        partial.write_text(self.model_dump_json(indent=1) + "\n")
        partial.replace(folder / RECORD)
