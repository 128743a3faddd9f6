"""The terms by which a patient is found, and the terms that a typed search may mean.

People type a name without the letters that their keyboard lacks, and a number without its zeros or hyphens.
"""

import re
import unicodedata
from collections.abc import Collection

from cxr_daemon.domain.identity import words

MAX_TERM_LENGTH = 64
MAX_TYPED_WORDS = 6
_MAX_PARTS = 32

# Unicode does not take these letters apart into a plain letter and an accent. The keys are written as code points
# where they look like ASCII letters.
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th", "ħ": "h", "ŧ": "t"}
    | {"ŋ": "n", "ə": "e", "\u02bb": " ", "\u02bc": " "}
)
_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "đ": "dj"})
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")


def terms(name: str, *numbers: str) -> set[str]:
    """Return the terms for a name in DICOM's form, and for numbers such as a patient ID."""
    found: set[str] = set()
    spellings = {name}
    if not name.isascii():
        spellings.add(unicodedata.normalize("NFC", name).casefold().translate(_SPELT_OUT))
    for spelling in spellings:
        # A component is found by each of its words and as a whole, as "van der Berg" and "O'Brien" are.
        for part in {*re.split(r"[\^=]", spelling)[:_MAX_PARTS], *re.split(r"[\^=,\s]", spelling)[:_MAX_PARTS]}:
            plain = _plain_words(part)
            found.update(plain, ["".join(plain)])
    for number in numbers:
        plain = _plain_words(number)
        found.update(plain, ["".join(plain), _without_zeros("".join(plain))])
        found.update(map(_without_zeros, plain))
    return {term[:MAX_TERM_LENGTH] for term in found if term}


def readings(typed: str) -> list[tuple[str, ...]]:
    """Return the ways to read a search. A reading matches where each of its words begins a term."""
    plain = _plain_words(typed)
    joined = ["".join(_plain_words(part)) for part in re.split(r"[\^=,\s]+", typed)]
    ways = [plain, joined, [_without_zeros(word) for word in joined], [_without_zeros("".join(plain))]]
    cut = (tuple(word[:MAX_TERM_LENGTH] for word in way if word)[:MAX_TYPED_WORDS] for way in ways)
    return [reading for reading in dict.fromkeys(cut) if reading]


def is_match(ways: Collection[tuple[str, ...]], among: Collection[str]) -> bool:
    """Tell whether any of a search's readings matches some terms."""
    return any(all(any(term.startswith(word) for term in among) for word in reading) for reading in ways)


def _plain_words(text: str) -> list[str]:
    if text.isascii():
        return words(text)[:_MAX_PARTS]
    return " ".join(words(text)).translate(_PLAIN_LETTERS).split()[:_MAX_PARTS]


def _without_zeros(word: str) -> str:
    return _LEADING_ZEROS.sub("", word)
