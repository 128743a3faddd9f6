"""What the API returns, and so what the pages show."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from fastapi import Path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cxr_daemon.store.worklist import Entry

State = Literal["flagged", "not_flagged", "not_analysed"]
Class = Literal["covid19", "viral_pneumonia", "other_abnormal", "normal"]
Time = Annotated[
    datetime, BeforeValidator(lambda at: datetime.fromtimestamp(at, UTC) if isinstance(at, float | int) else at)
]
Number = Annotated[int, Path(ge=1, lt=1 << 62)]
Before = Annotated[int | None, Field(ge=1, lt=1 << 62)]


class Schema(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)


class Order(Schema):
    patient_name: str
    patient_id: str
    birth_date: str
    sex: str
    accession: str
    study_uid: str
    study_date: str


class Listed(Schema):
    id: int
    order: Order
    received_at: Time
    device: str
    state: State
    label: str | None
    score: float | None
    reason: str | None
    is_read: bool
    image_id: int

    @classmethod
    def of(cls, entry: Entry) -> Self:
        study, image, verdict = entry.study, entry.image, entry.image.verdict
        assert verdict
        return cls(
            id=study.id,
            order=Order.model_validate(entry.order.applied_to(image.header)),
            received_at=study.received_at,
            device=image.header.device or image.caller,
            state=study.state,
            label=verdict.label,
            score=verdict.score,
            reason=verdict.reason,
            is_read=study.is_read,
            image_id=image.id,
        )


class Worklist(Schema):
    studies: list[Listed]
    next: str | None = Field(description="Pass it as `after` for the next page.")
    truncated: bool = Field(description="The search matches more studies than were looked at.")
    unread_flagged: int = Field(description="Counted as far as 1000.")
    unread_not_analysed: int


class Result(Schema):
    outcome: str
    reason: str | None
    score: float | None
    threshold: float | None
    label: str | None
    probabilities: dict[str, float] | None
    member_scores: dict[str, float] | None
    model: str | None


class Feedback(Schema):
    label: str
    agrees: bool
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
    accession: str | None = None
    study_id: int | None = None


class ImageResult(Schema):
    id: int
    study_id: int | None
    accession: str
    modality: str
    caller: str
    received_at: Time
    withdrawn: bool
    withdrawal: str | None = Field(description="Why it is withdrawn.")
    moved_to: int | None = Field(description="The study that a correction moved the image to.")
    has_picture: bool
    has_map: bool
    result: Result
    feedback: Feedback | None = Field(None, description="The latest opinion.")


class ConflictParty(Schema):
    image_id: int
    study_id: int
    accession: str
    patient_id: str


class Conflict(Schema):
    kind: Literal["same_picture", "identity_returned"]
    found_at: Time
    earlier: ConflictParty | None
    later: ConflictParty


class Study(Schema):
    id: int
    order: Order
    received_at: Time
    state: State | None = Field(description="Null if every result is withdrawn.")
    is_read: bool
    image_id: int | None = Field(description="The deciding image.")
    images: list[ImageResult]
    deliveries: list[Delivery]
    conflicts: list[Conflict] = Field(description="The open identity conflicts in which it has a part.")
    viewer_url: str | None


class Review(Schema):
    image_id: int = Field(ge=1, lt=1 << 62, description="The deciding image, as the reader saw it.")
    action: Literal["agree", "read", "unread"] | Class = Field(description="A class is the reader's own answer.")


class Queue(Schema):
    destination: str
    pending: int
    refused: int
    failed: int
    held: int
    oldest_pending_at: Time | None
    last_delivered_at: Time | None
    last_error: str | None


class Deliveries(Schema):
    destinations: list[Queue]
    failed_checks: dict[str, str]
    troubled: list[Delivery]
    shadow: bool


class AuditEntry(Schema):
    id: int
    at: Time
    user_name: str
    address: str
    action: str
    detail: str
