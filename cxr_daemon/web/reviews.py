"""Giving an opinion on a study, or only marking it, and what the reader sees next."""

import hmac
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Response
from pydantic import ConfigDict, Field

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.judging import judge
from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.store import audit_trail, worklist
from cxr_daemon.store.opinions import Opinion
from cxr_daemon.web import notices
from cxr_daemon.web.notices import Notice
from cxr_daemon.web.rendering import reading_in_words
from cxr_daemon.web.schemas import Class, Id, Number, Parameters
from cxr_daemon.web.selection import PassedAlong, Selection
from cxr_daemon.web.site import Reader, Visitor
from cxr_daemon.web.summaries import Summary, summary_of

router = APIRouter()

_CHANGED = "This study has changed since it was shown, and nothing was saved. Open it again."
_SHOWS_RESULT = ("list", "view", "review")
"""The actions in the audit trail after which a reader may know a study's result."""


class _Action(Parameters):
    image_id: Id = Field(description="The deciding image, as the reader saw it.")
    action: Literal["agree", "read", "unread", "take_back"] | Class = Field(
        description="A class is the reader's own answer. `take_back` removes the reader's opinion."
    )
    version: str = Field("", max_length=64, description="The study's, if the review must not apply to a later result.")


class Review(_Action):
    findings: dict[FindingName, bool] = Field(
        {}, description="Whether findings are present. With `agree`, the others are as the model says."
    )


class ReviewForm(_Action):
    """The study page's form, or the one that undoes it. It has a further field for each finding."""

    model_config = ConfigDict(extra="allow")

    is_undo: bool = False
    was_read: bool = False
    """In an undo: whether the study had been read before the opinion."""


def version_of(visitor: Visitor, summary: Summary) -> str:
    """Name the result that a reader is shown. It is a keyed digest, so that it tells nothing in blind mode."""
    study = summary.entry.study
    shown = f"{summary.entry.image.result_id} {sorted(study.findings)} {sorted(study.sides)}"
    return hmac.new(visitor.token.encode(), shown.encode(), "sha256").hexdigest()[:16]


@router.post("/api/studies/{study_id}/review", status_code=204)
def review_study(visitor: Reader, study_id: Number, review: Review) -> None:
    """Give or take back an opinion, or only mark a study as read or unread. It is 409 if the study has changed."""
    _apply(visitor, _as_shown(visitor, study_id, review), review)


@router.post("/studies/{study_id}/review", include_in_schema=False)
def review_on_page(
    visitor: Reader, study_id: Number, form: Annotated[ReviewForm, Form()], query: PassedAlong = ""
) -> Response:
    selection, before = Selection.from_query(query), _as_shown(visitor, study_id, form)
    here = selection.study_address(study_id)
    following = _address_after(visitor, selection, study_id)
    opinion = _apply(visitor, before, _review_in(form, before), stays_read=form.was_read)
    if form.is_undo:
        return notices.redirect(visitor, here, Notice(text="Undone."))
    notice = Notice(text=_confirmation(form, before, opinion), study_id=study_id, undo=_undo(visitor, form, before))
    if form.action in ("take_back", "unread"):
        return notices.redirect(visitor, here, notice)
    if opinion and before.is_hidden:  # The reader stays, to see the result.
        return notices.redirect(visitor, here, notice.model_copy(update={"next": following}))
    return notices.redirect(visitor, following, notice)


def _as_shown(visitor: Visitor, study_id: int, review: _Action) -> Summary:
    summary = summary_of(visitor, study_id)
    if not summary or summary.entry.image.id != review.image_id:
        raise HTTPException(409, _CHANGED)
    if review.version not in ("", version_of(visitor, summary)):
        raise HTTPException(409, _CHANGED)
    return summary


def _apply(visitor: Visitor, summary: Summary, review: Review, stays_read: bool = False) -> Opinion | None:
    """Store a review, and return the opinion in it."""
    database, study, image = visitor.site.database, summary.entry.study, summary.entry.image
    opinion = None
    if review.action == "take_back":
        is_stored = worklist.take_back(database, image, visitor.name, stays_read)
    elif review.action in ("read", "unread"):
        is_stored = worklist.mark(database, study.id, image.id, review.action == "read")
    else:
        opinion = _opinion(visitor, summary, review)
        is_stored = worklist.mark(database, study.id, image.id, True, opinion)
    if not is_stored:
        raise HTTPException(409, _CHANGED)
    visitor.audit("review", f"study {study.id}: {review.action}")
    return opinion


def _opinion(visitor: Visitor, summary: Summary, review: Review) -> Opinion:
    image, label = summary.entry.image, None
    if summary.verdict.score is None or image.result_id is None:
        raise HTTPException(409, "This image has no score to agree or disagree with.")
    if review.action != "agree":
        label = review.action
    elif summary.is_hidden:
        raise HTTPException(409, "In blind mode, give a class of your own. Nothing was saved.")
    if label == NORMAL and any(review.findings.values()):
        raise HTTPException(422, "A chest with a finding cannot have no abnormality. Nothing was saved.")
    judgement = judge(summary.verdict, label, review.findings)
    database, study_id = visitor.site.database, summary.entry.study.id
    is_blind = summary.is_hidden and not audit_trail.has_done(database, visitor.name, _SHOWS_RESULT, study_id)
    return Opinion(image.id, image.result_id, visitor.name, **judgement._asdict(), is_blind=is_blind)


def _review_in(form: ReviewForm, summary: Summary) -> Review:
    """Read the form. It offers every finding, so one that the model looks for and is not ticked is absent."""
    fields = form.model_extra or {}
    findings = {name: fields[name] == "true" for name in FindingName if name in fields}
    if not form.is_undo:
        findings = {finding.name: False for finding in summary.verdict.findings} | findings
    if form.action == NORMAL:  # The flagged findings are ticked from the start, and this answer rejects them all.
        findings = {}
    return Review(image_id=form.image_id, action=form.action, findings=findings)


def _address_after(visitor: Visitor, selection: Selection, study_id: int) -> str:
    """Return the address of the list's next unread study, or else of its first, or else of the list itself."""
    database, wanted = visitor.site.database, selection.filter(visitor)
    wanted = replace(wanted, is_read=wanted.is_read is True)
    starts = [worklist.place_of(database, study_id, wanted.newest_first)]
    if not wanted.is_read:
        starts.append(None)
    for start in starts:
        for entry in worklist.page(database, wanted, start, 2).entries:
            if entry.study.id != study_id:
                return selection.study_address(entry.study.id)
    return selection.address()


def _confirmation(form: ReviewForm, before: Summary, opinion: Opinion | None) -> str:
    if opinion is None:
        done = {"read": "Marked as read.", "unread": "Marked as unread.", "take_back": "Your opinion is taken back."}
        return done[form.action]
    verb = {True: "agreed", False: "disagreed"}[opinion.agrees]
    text = f"Saved. You {verb}: {reading_in_words(opinion.label, opinion.findings)}."
    others = [each for each in before.opinions if each.user_name != opinion.user_name]
    if replace(before, opinions=[*others, opinion]).readers_differ:
        text += " Another reader's opinion differs, and both are kept."
    return text


def _undo(visitor: Visitor, form: ReviewForm, before: Summary) -> dict[str, str]:
    """Return the fields of the form that brings back what there was before."""
    fields = {"image_id": str(form.image_id), "version": version_of(visitor, before), "is_undo": "true"}
    was_read = before.entry.study.is_read
    if form.action in ("read", "unread"):
        return fields | {"action": {True: "read", False: "unread"}[was_read]}
    if earlier := before.opinion_of(visitor.name):
        findings = {name.value: str(is_present).lower() for name, is_present in earlier.findings.items()}
        return fields | findings | {"action": earlier.label}
    return fields | {"action": "take_back", "was_read": str(was_read)}
