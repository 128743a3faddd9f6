"""The parts that several of the API's answers share. The pages show the same records."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlencode

from fastapi import Body, Path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cxr_daemon.domain import findings, orders
from cxr_daemon.domain.findings import FindingName, Side, Zone
from cxr_daemon.domain.identity import OrderStatus, Priority
from cxr_daemon.domain.records import Header, Prior
from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.reporting import wording

PAGE_SIZE = 50
NO_NUL = r"^[^\x00]*$"
_MAX_ID = 1 << 62


def _from_seconds(value: Any) -> Any:
    if isinstance(value, float | int):
        return datetime.fromtimestamp(value, UTC)
    return value


State = Literal["flagged", "not_flagged", "not_analysed"]
Class = Literal["covid19", "viral_pneumonia", "other_abnormal", "normal"]
Time = Annotated[datetime, BeforeValidator(_from_seconds)]
Id = Annotated[int, Field(ge=1, lt=_MAX_ID)]
Number = Annotated[int, Path(ge=1, lt=_MAX_ID)]
Before = Annotated[int | None, Field(ge=1, lt=_MAX_ID)]
Text = Annotated[str, Field(max_length=200, pattern=NO_NUL)]
Plain = Annotated[str, Body(embed=True, max_length=200, pattern=NO_NUL)]


def not_looked_for(verdict: Verdict) -> list[FindingName]:
    """List the findings of the catalogue of which a result says nothing."""
    reported = {finding.name for finding in verdict.findings}
    return [name for name in FindingName if name not in reported]


class Schema(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)


class Parameters(BaseModel):
    """What a request says. FastAPI warns of such a model if it is built late, as a Schema is."""

    def query(self, **changes: object) -> str:
        """Write the values that are set as a query string, with some of them changed."""
        return urlencode({name: value for name, value in (self.model_dump() | changes).items() if value})


class Order(Schema):
    patient_name: str
    patient_id: str
    birth_date: str
    sex: str
    accession: str
    study_uid: str
    study_date: str
    study_time: str = Field(description="As the device gave it, in the device's zone.")
    age: float | None = Field(description="In years, at the study.")
    placer_number: str
    filler_number: str
    procedure: list[str] = Field(description="The code, its meaning and its coding scheme.")
    visit_number: str
    location: list[str] = Field(description="The ward, the room and the bed, as far as they are known.")
    patient_class: str = Field(description="A code of HL7 table 0004.")
    priority: Priority | None = Field(description="As ordered: `S` for STAT, `A` for ASAP, `R` for routine.")
    status: OrderStatus

    @classmethod
    def of(cls, order: orders.Order, header: Header) -> Self:
        """Describe an order as it is known now, with the study of one of its images."""
        return cls.model_validate(vars(order.applied_to(header)) | vars(order.context))


class Region(Schema):
    box: tuple[float, float, float, float] = Field(description="Left, top, right and bottom, in shares of the picture.")
    peak: tuple[float, float]
    side: Side | None = Field(description="The patient's side. Null if the picture's orientation is in doubt.")
    zone: Zone | None


class Finding(Schema):
    name: FindingName
    score: float
    threshold: float
    flagged: bool
    regions: list[Region]
    places: list[str] = Field(description="The regions in words.")
    side: Literal["right", "left", "bilateral"] | None
    change: Literal["new", "known"] | None = Field(
        description="Whether a flagged finding was flagged on the previous frontal too. Null if that is not known."
    )

    @classmethod
    def each_of(cls, found: Iterable[findings.Finding], prior: Prior | None = None) -> list[Self]:
        described = []
        for finding in found:
            change = side = None
            if prior and finding.flagged:
                change = {True: "known", False: "new", None: None}[prior.had(finding)]
            if laterality := wording.laterality(finding):
                side = laterality.meaning.lower()
            places = list(dict.fromkeys(filter(None, map(wording.place, finding.regions))))
            described.append(cls.model_validate(vars(finding) | {"places": places, "side": side, "change": change}))
        return described


class Result(Schema):
    outcome: str
    reason: str | None
    reason_code: str | None
    score: float | None
    threshold: float | None
    threshold_rule: str | None = Field(description="The site's rule that gave the threshold, if one did.")
    label: str | None
    probabilities: dict[str, float] | None
    member_scores: dict[str, float] | None
    model: str | None
    findings: list[Finding] = Field(description="One for each finding that the model looks for, flagged or not.")
    not_looked_for: list[FindingName]

    @classmethod
    def of(cls, verdict: Verdict, prior: Prior | None = None) -> Self:
        described = {
            "findings": Finding.each_of(verdict.findings, prior),
            "not_looked_for": not_looked_for(verdict),
        }
        return cls.model_validate(vars(verdict) | described)


class Opinion(Schema):
    image_id: int
    result_id: int = Field(description="The result that the reader judged.")
    label: str
    agrees: bool = Field(description="With the class, and with each finding that the model looks for.")
    findings: dict[FindingName, bool] = Field(description="Whether each finding that the reader judged is present.")
    is_blind: bool = Field(description="Whether these pages had not shown the reader the study's result.")
    user_name: str
    given_at: Time


class Delivery(Schema):
    image_id: int | None
    is_withdrawal: bool
    destination: str
    format: str
    message_id: str
    state: str
    attempts: int
    last_error: str | None
    created_at: Time
    changed_at: Time = Field(description="When it was delivered, or last tried.")
    accession: str | None = None
    study_id: int | None = None


class ImageResult(Schema):
    id: int
    study_id: int | None
    patient_name: str
    patient_id: str
    accession: str
    modality: str
    view: str
    device: str
    caller: str
    study_date: str
    study_time: str
    received_at: Time
    withdrawn: bool
    withdrawal: str | None = Field(description="Why it is withdrawn.")
    moved_to: int | None = Field(description="The study that a correction moved the image to.")
    has_picture: bool
    has_map: bool
    result_id: int
    result: Result | None = Field(description="Null while blind mode hides it.")
    feedback: Opinion | None = Field(None, description="The latest opinion.")

    @classmethod
    def of(cls, image: orders.Image, is_hidden: bool = False) -> Self:
        """Describe an image that has a result. `is_hidden` leaves out all that tells of a score."""
        assert image.verdict
        result = None
        if not is_hidden or image.verdict.score is None:
            result = Result.of(image.verdict)
        derived = {
            "device": image.header.device or image.caller,
            "withdrawn": image.withdrawn,
            "has_picture": bool(image.file and image.sketch),
            "has_map": image.verdict.activation is not None and not is_hidden,
            "result": result,
        }
        return cls.model_validate(vars(image.header) | vars(image) | derived)
