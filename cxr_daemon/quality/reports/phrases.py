"""The phrases that reports are read with: loading them from TOML, and finding them in a text."""

import difflib
import functools
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from cxr_daemon.domain.identity import without_accents
from cxr_daemon.errors import ConfigError

ENGLISH = Path(__file__).with_name("english.toml")

_WORD = re.compile(r"[^\W_]+|[,:;?/()]")
_PATTERN_WORD = re.compile(r"(?:[^\W_]|[*|])+|[,:;?/()]")
_REMEMBERED_WORDS = 50_000

Lists = dict[str, list[str]]
"""Phrases by their role, which is the table and the key that they stand under, as in `cues.no_before`."""


class Match(NamedTuple):
    """A phrase in a list of words."""

    start: int
    end: int
    roles: frozenset[str]


def load_phrases(site_file: Path | None) -> Lists:
    """Read the English phrases, and add a site's own to them or put those in their place."""
    lists = _lists(_read(ENGLISH))
    if site_file is None:
        return lists
    tables = _read(site_file)
    replace = tables.pop("replace", False)
    if not isinstance(replace, bool):
        raise ConfigError(f"{site_file}: replace must be true or false")
    if replace:
        lists = {role: [] for role in lists}
    for role, phrases in _lists(tables).items():
        _check(site_file, role, phrases, lists)
        lists[role] += phrases
    return lists


def words_of(text: str) -> list[str]:
    """Split a text into words and punctuation marks, without case or accents."""
    return _WORD.findall(_plain(text))


class Finder:
    """Finds phrases from left to right. Where several start at one word, the longest wins."""

    def __init__(self, lists: Mapping[str, Iterable[str]]) -> None:
        roles: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for role, phrases in lists.items():
            for phrase in phrases:
                roles[tuple(_PATTERN_WORD.findall(_plain(phrase)))].add(role)
        self._by_first: dict[str, list[tuple[tuple[str, ...], frozenset[str]]]] = defaultdict(list)
        for patterns, names in roles.items():
            self._by_first[patterns[0]].append((patterns[1:], frozenset(names)))
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._wild: dict[str, set[tuple[str, str]]] = defaultdict(set)
        """Each choice that has a star, with its pattern, under its first character."""
        for pattern in {pattern for patterns in roles for pattern in patterns}:
            for choice in pattern.split("|"):
                if "*" in choice:
                    self._wild[choice[0]].add((choice, pattern))
                else:
                    self._exact[choice].add(pattern)
        self._fits = functools.lru_cache(_REMEMBERED_WORDS)(self._patterns_that_fit)
        self._starting = functools.lru_cache(_REMEMBERED_WORDS)(self._phrases_that_start)

    def find(self, words: Sequence[str]) -> list[Match]:
        matches, end = [], 0
        for start, candidates in enumerate(map(self._starting, words)):
            if candidates and start >= end and (match := self._longest(words, start, candidates)):
                matches.append(match)
                end = match.end
        return matches

    def roles_of(self, words: Sequence[str]) -> frozenset[str]:
        """Return the roles of the phrase that is exactly these words, if there is one."""
        match = None
        if words:
            match = self._longest(words, 0, self._starting(words[0]))
        if match and match.end == len(words):
            return match.roles
        return frozenset()

    def _longest(
        self, words: Sequence[str], start: int, candidates: Iterable[tuple[tuple[str, ...], frozenset[str]]]
    ) -> Match | None:
        found = None
        for rest, roles in candidates:
            end = start + 1 + len(rest)
            if found and end < found.end:
                break
            if end > len(words) or (rest and rest[0] not in self._fits(words[start + 1])):
                continue
            if all(pattern in self._fits(words[index]) for index, pattern in enumerate(rest[1:], start + 2)):
                if found:
                    roles |= found.roles
                found = Match(start, end, roles)
        return found

    def _patterns_that_fit(self, word: str) -> frozenset[str]:
        choices = (*self._wild.get(word[0], ()), *self._wild.get("*", ()))
        wild = (pattern for choice, pattern in choices if fnmatchcase(word, choice))
        return frozenset(self._exact.get(word, ())).union(wild)

    def _phrases_that_start(self, word: str) -> list[tuple[tuple[str, ...], frozenset[str]]]:
        """List the phrases that can start with a word, longest first, each without its first pattern."""
        phrases = (phrase for pattern in self._fits(word) for phrase in self._by_first.get(pattern, ()))
        return sorted(phrases, key=lambda phrase: -len(phrase[0]))


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    return without_accents(text).casefold()


def _read(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read the phrases {path}: {error.strerror}") from error
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _lists(tables: Mapping[str, Any]) -> Lists:
    lists: Lists = {}
    for table, keys in tables.items():
        if isinstance(keys, dict):
            lists |= {f"{table}.{key}": phrases for key, phrases in keys.items()}
        else:
            lists[table] = keys
    return lists


def _check(path: Path, role: str, phrases: object, known: Lists) -> None:
    if role not in known:
        (nearest,) = difflib.get_close_matches(role, known, 1, cutoff=0)
        raise ConfigError(f"{path}: there is no list {role}; the nearest is {nearest}")
    if not isinstance(phrases, list) or not all(isinstance(phrase, str) and words_of(phrase) for phrase in phrases):
        raise ConfigError(f"{path}: {role} must be a list of phrases in double quotes, none of them empty")
