"""What one sentence says: which findings it names, and whether it affirms, denies or doubts each.

A sentence is cut into clauses at words such as "but", and a clause into items at commas and at words such as "and".
A cue such as "no" reaches over a list of items, and stops at an item that plainly makes a statement of its own.
"""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.quality.reports.phrases import Match

OTHER = "other"
"""The subject of a statement about disease that is not in the catalogue."""
LUNGS = "lungs"
"""The subject of a statement that the lungs, or the whole chest, are free of disease."""

_SUBJECTS = {f"findings.{name}": str(name) for name in FindingName} | {"chest.abnormal": OTHER, "chest.disease": LUNGS}
_SEPARATORS = frozenset({"cues.comma", "cues.and", "cues.or", "cues.with"})
_BREAKS = frozenset({"cues.break", "cues.other_side"})
_SIZES = frozenset({"heart.enlarged", "heart.borderline", "chest.normal_words"})
_OWN_STATEMENT = frozenset({"cues.affirming", "cues.maybe_before", "heart.enlarged"})
_NOUNS = frozenset({*_SUBJECTS, "heart.other_structures", "chest.lungs"})
_CAUSES = frozenset({*_SUBJECTS, "chest.incidental"})
_FARTHEST_ADJECTIVE = 3
"""How many words may lie between "enlarged" and "heart"."""
_HAS_LETTER = re.compile(r"[^\W\d_]")


class Presence(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


class Mood(StrEnum):
    """What the cues around a phrase make of it. Each is the role of the cues that come before the phrase."""

    AFFIRMED = "affirmed"
    DENIED = "cues.no_before"
    NOT_NEW = "cues.not_new"
    DOUBTED = "cues.maybe_before"
    SUPPOSED = "cues.supposed"
    """Named without being seen, as in "CT is advised to exclude a nodule"."""


_PRESENCE = {
    Mood.AFFIRMED: Presence.PRESENT,
    Mood.DENIED: Presence.ABSENT,
    Mood.NOT_NEW: Presence.ABSENT,
    Mood.DOUBTED: Presence.UNCERTAIN,
}
_BEFORE = (Mood.SUPPOSED, Mood.NOT_NEW, Mood.DENIED, Mood.DOUBTED)
_AFTER = {"cues.no_after": Mood.DENIED, "cues.maybe_after": Mood.DOUBTED, "cues.supposed_after": Mood.SUPPOSED}


class Statement(NamedTuple):
    subject: str
    """A finding's name, OTHER or LUNGS."""
    presence: Presence


@dataclass
class _Item:
    """The phrases between two separators."""

    separator: frozenset[str] = frozenset()
    matches: list[Match] = field(default_factory=list)
    roles: set[str] = field(default_factory=set)


def statements_of(words: list[str], matches: list[Match]) -> list[Statement]:
    """List what a sentence states, given its words and the phrases in them."""
    if _is_only_normal(words, matches):
        return [Statement(LUNGS, Presence.ABSENT)]
    found: list[Statement] = []
    for items in _clauses(matches):
        moods = _moods(items)
        found += _of_findings(items, moods)
        found += _of_heart(items, moods)
        found += _of_lungs(items, moods)
    found += _of_other_side(matches)
    return found


def _is_only_normal(words: list[str], matches: list[Match]) -> bool:
    """Say whether the whole sentence is a word such as "Normal"."""
    if len(matches) != 1 or "chest.normal_words" not in matches[0].roles:
        return False
    return not any(_HAS_LETTER.match(word) for word in words[: matches[0].start] + words[matches[0].end :])


def _clauses(matches: list[Match]) -> list[list[_Item]]:
    clauses = [[_Item()]]
    for match in matches:
        if "cues.ignore" in match.roles:
            continue
        if match.roles & _BREAKS:
            clauses.append([_Item()])
        if match.roles & _SEPARATORS:
            clauses[-1].append(_Item(match.roles))
        else:
            clauses[-1][-1].matches.append(match)
            clauses[-1][-1].roles |= match.roles
    return clauses


def _moods(items: list[_Item]) -> dict[Match, Mood]:
    """Give each phrase of a clause the mood that the cues before and after it set."""
    moods: dict[Match, Mood] = {}
    mood = Mood.AFFIRMED
    last_or = max((index for index, item in enumerate(items) if "cues.or" in item.separator), default=-1)
    for index, item in enumerate(items):
        if mood is not Mood.AFFIRMED and _ends_reach(item, mood, in_list=index <= last_or):
            mood = Mood.AFFIRMED
        for position, match in enumerate(item.matches):
            after = next((_AFTER[role] for role in _AFTER if role in match.roles), None)
            before = next((each for each in _BEFORE if each in match.roles), None)
            if after and not (before and _named(item.matches[position + 1 :], _SUBJECTS)):
                _reach_back(items, index, position, after, moods)
                mood = Mood.AFFIRMED
            elif before and (before is not Mood.DOUBTED or mood is Mood.AFFIRMED):  # "no opacity to suggest pneumonia"
                mood = before
            moods[match] = mood
    _doubt_alternatives(items, moods)
    return moods


def _named(matches: list[Match], roles: Collection[str]) -> list[Match]:
    return [match for match in matches if not match.roles.isdisjoint(roles)]


def _ends_reach(item: _Item, mood: Mood, in_list: bool) -> bool:
    """Say whether an item is a statement of its own, as the second is in "no pneumothorax, small left effusion"."""
    if item.roles & {"heart.names", "chest.lungs"} and "cues.verbs" in item.roles and "cues.or" not in item.separator:
        return True
    if "cues.with" in item.separator:
        return bool(item.roles & _OWN_STATEMENT)
    if mood is Mood.SUPPOSED:
        return "cues.comma" in item.separator and not in_list and "cues.affirming" in item.roles
    return not in_list and bool(item.roles & _OWN_STATEMENT)


def _reach_back(items: list[_Item], index: int, position: int, mood: Mood, moods: dict[Match, Mood]) -> None:
    """Apply a cue such as "has resolved" to what it follows: its own item, and the list which that item ends."""
    reached = items[index].matches[:position]
    named = bool(_named(reached, _NOUNS | {"heart.names", "chest.incidental"}))
    in_list = False
    while index > 0:
        separator, earlier = items[index].separator, items[index - 1]
        in_list = in_list or bool(separator & {"cues.and", "cues.or"})
        if named and (not in_list or "cues.with" in separator or earlier.roles & {"cues.verbs", "cues.persisting"}):
            break
        if not named and ("cues.and" in separator or "cues.with" in separator) and "cues.verbs" in earlier.roles:
            break
        reached = earlier.matches + reached
        named = named or not earlier.roles.isdisjoint(_SUBJECTS)
        index -= 1
    for match in reached:
        if moods[match] is Mood.AFFIRMED or (moods[match] is Mood.DOUBTED and mood is Mood.DENIED):
            moods[match] = mood


def _doubt_alternatives(items: list[_Item], moods: dict[Match, Mood]) -> None:
    """Make both sides of "atelectasis or pneumonia" uncertain."""
    for earlier, item in itertools.pairwise(items):
        if "cues.or" in item.separator:
            left, right = _named(earlier.matches, _CAUSES)[-1:], _named(item.matches, _CAUSES)[:1]
            for match in left + right:
                if left and right and moods[match] is Mood.AFFIRMED:
                    moods[match] = Mood.DOUBTED


def _of_findings(items: list[_Item], moods: dict[Match, Mood]) -> Iterator[Statement]:
    about_bones = any("chest.bones" in item.roles for item in items)
    for match, mood in moods.items():
        for role in match.roles & _SUBJECTS.keys():
            subject = _SUBJECTS[role]
            if subject == LUNGS and (mood is not Mood.DENIED or about_bones):
                continue
            if mood in _PRESENCE:
                yield Statement(subject, _PRESENCE[mood])
        if mood is Mood.DENIED and "chest.lung_disease" in match.roles:
            yield Statement(LUNGS, Presence.ABSENT)
        if mood is Mood.AFFIRMED and "chest.normal" in match.roles:
            yield Statement(LUNGS, Presence.ABSENT)


def _of_other_side(matches: list[Match]) -> Iterator[Statement]:
    """Affirm the finding that a phrase such as "while the right persists" refers back to."""
    last_named: list[str] = []
    for match in matches:
        if "cues.other_side" in match.roles:
            yield from (Statement(subject, Presence.PRESENT) for subject in last_named if subject != LUNGS)
        elif "chest.lungs" in match.roles:
            last_named = []
        elif "cues.ignore" not in match.roles and (roles := match.roles & _SUBJECTS.keys()):
            last_named = [_SUBJECTS[role] for role in roles]


def _of_heart(items: list[_Item], moods: dict[Match, Mood]) -> Iterator[Statement]:
    for size in _sizes(items, "heart.names"):
        mood = moods[size]
        if "chest.normal_words" in size.roles:
            if mood is Mood.AFFIRMED:
                yield Statement(FindingName.CARDIOMEGALY, Presence.ABSENT)
        elif mood is Mood.AFFIRMED and "heart.borderline" in size.roles:
            yield Statement(FindingName.CARDIOMEGALY, Presence.UNCERTAIN)
        elif mood in _PRESENCE:
            yield Statement(FindingName.CARDIOMEGALY, _PRESENCE[mood])


def _of_lungs(items: list[_Item], moods: dict[Match, Mood]) -> Iterator[Statement]:
    for word in _sizes(items, "chest.lungs"):
        if "chest.normal_words" in word.roles and moods[word] is Mood.AFFIRMED:
            yield Statement(LUNGS, Presence.ABSENT)


def _sizes(items: list[_Item], organ: str) -> Iterator[Match]:
    """For each name of an organ, find the word such as "enlarged" or "normal" that describes it."""
    for index, item in enumerate(items):
        if organ in item.roles:
            position = next(position for position, match in enumerate(item.matches) if organ in match.roles)
            if size := _size_before(item.matches, position) or _size_after(items[index:], position):
                yield size


def _size_before(matches: list[Match], position: int) -> Match | None:
    for match in reversed(matches[:position]):
        if match.roles & _NOUNS or matches[position].start - match.end > _FARTHEST_ADJECTIVE:
            return None
        if match.roles & _SIZES:
            return match
    return None


def _size_after(items: list[_Item], position: int) -> Match | None:
    """Find the first such word after the organ, unless it enlarges something else, as in "with enlarged hila"."""
    rest = items[0].matches[position + 1 :]
    for index, matches in enumerate([rest, *(item.matches for item in items[1:])]):
        size = next((match for match in matches if match.roles & _SIZES), None)
        if size is None:
            continue
        nouns = [match for match in matches if match.roles & _NOUNS]
        if "chest.normal_words" in size.roles or not nouns:
            return size
        if index == 0 and not any(-1 <= noun.start - size.end <= 1 for noun in nouns):
            return size
        if index == 1 and not rest and "cues.and" in items[1].separator and nouns[-1].end <= size.start:
            return size  # "the heart and mediastinum are enlarged"
        return None
    return None
