"""Splitting a report into sentences, each under its heading."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from cxr_daemon.quality.reports.phrases import Finder, Lists, words_of

_LONGEST_HEADING = 5
"""In words."""
_WRAPPED_FROM = 40
"""A shorter line was ended by its writer, and not by the width of a page."""
_STOP = re.compile(r"(?<!\d)[.!]|[.!](?!\d)")
_AFTER_HEADING = re.compile(r":(?<!\d:)|:(?!\d)| [-\u2013\u2014] ")
_LETTERS = re.compile(r"[^\W\d_]+")


class Part(StrEnum):
    """What a heading says of the text under it."""

    FINDINGS = "headings.findings"
    CONCLUSION = "headings.conclusion"
    ANATOMY = "headings.anatomy"
    ADDENDUM = "headings.addendum"
    INDICATION = "headings.indication"
    """Why the examination was asked for, or what should follow it. This names diseases that nobody has seen."""
    TECHNIQUE = "headings.technique"


@dataclass
class Section:
    part: Part | None
    """None for text that comes before any heading."""
    lines: list[str] = field(default_factory=list)


class Splitter:
    def __init__(self, lists: Lists) -> None:
        self._headings = Finder({part: lists[part] for part in Part})
        self._joining = {word for phrase in lists["layout.joining"] for word in words_of(phrase)}
        self._abbreviations = {word for phrase in lists["layout.abbreviations"] for word in words_of(phrase)}
        self._addendum_words = {phrase.lower() for phrase in lists["layout.addendum"]}
        self._part_of = functools.lru_cache(10_000)(self._heading)

    def sections(self, report: str) -> list[Section]:
        """Split a report at its headings. A heading stands before a colon or a dash, or alone on its line."""
        sections = [Section(None)]
        for line in report.splitlines():
            position = 0
            if (first := _LETTERS.search(line)) and first[0].lower() in self._addendum_words:
                sections.append(Section(Part.ADDENDUM))
            for start, end, part in self._headings_in(line):
                if line[position:start].strip():
                    sections[-1].lines.append(line[position:start])
                sections.append(Section(part))
                position = end
                if part is Part.ANATOMY:  # "Heart: enlarged" says nothing without its heading
                    position = start
            if position == 0 or line[position:].strip():
                sections[-1].lines.append(line[position:])
        return sections

    def paragraphs(self, lines: list[str]) -> list[str]:
        """Join the lines that a page's width broke. A list with no full stops keeps an entry on each line."""
        has_stops = any(line.rstrip().endswith(".") or ". " in line for line in lines)
        joined: list[str] = []
        previous = ""
        for line in map(str.strip, lines):
            if previous and line and self._runs_on(previous, line, has_stops):
                joined[-1] += f" {line}"
            else:
                joined.append(line)
            previous = line
        return joined

    def sentences(self, paragraph: str) -> Iterator[str]:
        start = 0
        for stop in _STOP.finditer(paragraph):
            last_word = paragraph[max(start, stop.start() - 12) : stop.start()].rpartition(" ")[2]
            if last_word.lower() not in self._abbreviations:
                yield paragraph[start : stop.end()].strip()
                start = stop.end()
        if rest := paragraph[start:].strip():
            yield rest

    def _runs_on(self, line: str, following: str, has_stops: bool) -> bool:
        if line.endswith(".") or following[0] in "-*\u2022":
            return False
        if line.endswith((",", ":")) or line.rpartition(" ")[2].lower() in self._joining:
            return True
        if following.partition(" ")[0].lower() in self._joining and following[0].islower():
            return has_stops or len(line) >= _WRAPPED_FROM
        return has_stops and (following[0].islower() or (line.isupper() and len(line) >= _WRAPPED_FROM))

    def _headings_in(self, line: str) -> Iterator[tuple[int, int, Part]]:
        position = 0
        for mark in _AFTER_HEADING.finditer(line):
            if found := self._heading_before(line, position, mark.start()):
                yield found[0], mark.end(), found[1]
            position = mark.end()
        if position == 0 and len(line) < 80 and (part := self._part_of(line)) and part is not Part.ANATOMY:
            yield 0, len(line), part

    def _heading_before(self, line: str, start: int, end: int) -> tuple[int, Part] | None:
        """Find the heading that ends at a colon. In mid-sentence, it must start with a capital."""
        start = max(start, line.rfind(". ", start, end) + 1, end - 80)
        if part := self._part_of(line[start:end]):
            return start, part
        for word in list(_LETTERS.finditer(line, start, end))[-_LONGEST_HEADING:]:
            if word[0][0].isupper() and (part := self._part_of(line[word.start() : end])) and part is not Part.ANATOMY:
                return word.start(), part
        return None

    def _heading(self, text: str) -> Part | None:
        """Say which heading a text is, if any, whatever numbers and marks it has."""
        if roles := self._headings.roles_of([word for word in words_of(text) if word.isalpha()]):
            return Part(min(roles))
        return None
