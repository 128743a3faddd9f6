"""From a whole report to its labels."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cxr_daemon import __version__
from cxr_daemon.domain.findings import CATALOGUE, FindingName
from cxr_daemon.domain.labels import Label, LabelledBy
from cxr_daemon.quality.reports.phrases import Finder, load_phrases, words_of
from cxr_daemon.quality.reports.sections import Part, Section, Splitter
from cxr_daemon.quality.reports.statements import LUNGS, OTHER, Presence, Statement, statements_of

LONGEST_REPORT = 100_000
"""In characters."""
_LONGEST_SENTENCE = 500
"""In words."""
_STRENGTH = {Presence.ABSENT: 0, Presence.UNCERTAIN: 1, Presence.PRESENT: 2}
_OBSERVING = (Part.FINDINGS, Part.CONCLUSION, Part.ANATOMY)
_LANGUAGE = "other_languages."


class Evidence(NamedTuple):
    presence: Presence
    sentence: str | None
    """The sentence that says so. It is None for a finding that is absent because the report never names it."""


@dataclass(frozen=True)
class ReportLabels:
    """What a report says. It has no findings at all if it was not understood."""

    findings: Mapping[FindingName, Evidence] = field(default_factory=dict)
    abnormal: bool | None = None
    """Whether the report affirms or suspects disease of the chest. It is None if it neither does nor clears it."""
    abnormal_sentence: str | None = None
    reason: str | None = None
    """Why `abnormal` is None."""

    @property
    def label(self) -> Label | None:
        """What is fit to judge or teach a model. A finding that the report doubts is left unknown."""
        if self.abnormal is None:
            return None
        known = {
            name: evidence.presence is Presence.PRESENT
            for name, evidence in self.findings.items()
            if evidence.presence is not Presence.UNCERTAIN
        }
        return Label(self.abnormal, LabelledBy.MACHINE, known)

    def as_json(self) -> dict[str, object]:
        return {
            "findings": {name: evidence.presence for name, evidence in self.findings.items()},
            "sentences": {name: evidence.sentence for name, evidence in self.findings.items() if evidence.sentence},
            "abnormal": self.abnormal,
            "abnormal_sentence": self.abnormal_sentence,
            "reason": self.reason,
            "labelled_by": LabelledBy.MACHINE,
        }

    def in_words(self) -> str:
        if self.abnormal is None:
            return f"no label, since {self.reason}"
        if not self.abnormal:
            return "normal"
        named = []
        for name, evidence in self.findings.items():
            if evidence.presence is Presence.PRESENT:
                named.append(CATALOGUE[name].words)
            elif evidence.presence is Presence.UNCERTAIN:
                named.append(f"possible {CATALOGUE[name].words}")
        return f"abnormal: {', '.join(named) or self.abnormal_sentence}"


class _Reading(NamedTuple):
    statements: list[Statement]
    describes: bool
    """Whether it reads as a radiologist's observation, and not as a referrer's history or question."""


class Labeller:
    """Labels reports with the English phrases, or with those of a site's file as well or instead."""

    def __init__(self, phrases: Path | None = None) -> None:
        lists = load_phrases(phrases)
        self.version = hashlib.sha256(f"{__version__} {lists}".encode()).hexdigest()[:12]
        """It changes whenever the same report might get other labels."""
        self._splitter = Splitter(lists)
        in_sentences = ("findings.", "heart.", "chest.", "cues.")
        self._finder = Finder({role: lists[role] for role in lists if role.startswith(in_sentences)})
        taught = {word for role in lists if role.startswith("cues.") for word in words_of(" ".join(lists[role]))}
        foreign = [role for role in lists if role.startswith(_LANGUAGE) and taught.isdisjoint(lists[role])]
        topics = Finder({role: lists[role] for role in ("topics.chest", "topics.elsewhere", *foreign)})
        self._topics_of = functools.lru_cache(50_000)(lambda word: topics.roles_of([word]))
        self._read = functools.lru_cache(50_000)(self._read_sentence)

    def label(self, report: str) -> ReportLabels:
        if refusal := self._refusal(report):
            return ReportLabels(reason=refusal)
        body, addenda = self._sentences(self._splitter.sections(report))
        said = self._strongest(body)
        for sentence in addenda:
            said |= self._corrections(sentence, said)
        if all(subject == OTHER and evidence.presence is Presence.ABSENT for subject, evidence in said.items()):
            return ReportLabels(reason="the report says nothing of the chest that the phrases cover")
        findings = {name: said.get(name, Evidence(Presence.ABSENT, None)) for name in FindingName}
        strongest = max(said.values(), key=lambda evidence: _STRENGTH[evidence.presence])
        if strongest.presence is not Presence.ABSENT:
            return ReportLabels(findings, True, strongest.sentence)
        if LUNGS in said:
            return ReportLabels(findings, False, said[LUNGS].sentence)
        return ReportLabels(findings, reason="the report neither names disease nor says that the lungs are clear")

    def _refusal(self, report: str) -> str | None:
        """Say why a report is not for these phrases at all, if it is not."""
        if not report.strip():
            return "the report is empty"
        if len(report) > LONGEST_REPORT:
            return f"the report is over {LONGEST_REPORT:,} characters long"
        topics = frozenset().union(*map(self._topics_of, set(words_of(report))))
        if any(topic.startswith(_LANGUAGE) for topic in topics):
            return "the report seems to be in a language that the phrases do not cover"
        if "topics.elsewhere" in topics and "topics.chest" not in topics:
            return "the report seems to be of another part of the body"
        return None

    def _sentences(self, sections: list[Section]) -> tuple[list[str], list[str]]:
        """Return the sentences that observe something: those of the report itself, and those of its addenda."""
        last = {section.part: index for index, section in enumerate(sections)}
        body: list[str] = []
        addenda: list[str] = []
        target = body
        for index, section in enumerate(sections):
            if section.part is Part.ADDENDUM:
                target = addenda
            elif not any(self._read(sentence).statements for sentence in body[-20:]):
                target = body  # an addendum at the top ends where the first report starts
            paragraphs = self._splitter.paragraphs(section.lines)
            if section.part not in (Part.INDICATION, Part.TECHNIQUE):
                target += [sentence for each in paragraphs for sentence in self._splitter.sentences(each)]
            elif index > last.get(Part.FINDINGS, -1):
                headed = any(last.get(part, -1) > index for part in _OBSERVING)
                target += self._unheaded(paragraphs, ends_with_line=section.part is Part.TECHNIQUE or not headed)
        return body, addenda

    def _unheaded(self, paragraphs: list[str], ends_with_line: bool) -> Iterator[str]:
        """Yield the observations that follow an indication or a technique with no heading of their own."""
        started = observing = False
        for paragraph in paragraphs:
            if started and (ends_with_line or not paragraph):
                observing = True
            for sentence in self._splitter.sentences(paragraph):
                observing = observing or (started and self._read(sentence).describes)
                started = True
                if observing:
                    yield sentence

    def _strongest(self, sentences: Iterable[str]) -> dict[str, Evidence]:
        """Keep the strongest statement on each subject: an effusion on the left outweighs none on the right."""
        said: dict[str, Evidence] = {}
        for sentence in sentences:
            for subject, presence in self._read(sentence).statements:
                if subject not in said or _STRENGTH[presence] > _STRENGTH[said[subject].presence]:
                    said[subject] = Evidence(presence, sentence)
        return said

    def _corrections(self, sentence: str, said: Mapping[str, Evidence]) -> dict[str, Evidence]:
        """Return what a sentence of an addendum overrules. To deny one other disease does not deny the rest."""
        corrections = self._strongest([sentence])
        if OTHER in said and OTHER in corrections and corrections[OTHER].presence is Presence.ABSENT:
            del corrections[OTHER]
        return corrections

    def _read_sentence(self, sentence: str) -> _Reading:
        words = words_of(sentence)
        statements: list[Statement] = []
        has_verb = False
        for start in range(0, len(words), _LONGEST_SENTENCE):
            piece = words[start : start + _LONGEST_SENTENCE]
            matches = self._finder.find(piece)
            statements += statements_of(piece, matches)
            has_verb = has_verb or any("cues.observing" in match.roles for match in matches)
        clears = any(presence is Presence.ABSENT and subject != OTHER for subject, presence in statements)
        return _Reading(statements, has_verb or clears)
