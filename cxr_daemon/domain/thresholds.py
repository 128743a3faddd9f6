"""Thresholds for groups of images, and which of them applies to one image."""

from collections.abc import Iterable
from dataclasses import dataclass

from cxr_daemon.domain.identity import words
from cxr_daemon.domain.records import Header

_PATIENT_CLASSES = {"e": "emergency", "i": "inpatient", "o": "outpatient", "p": "preadmit", "u": "", "n": ""}
"""HL7's table 0004. U and N say that the class is unknown or does not apply."""


@dataclass(frozen=True)
class Traits:
    """What images are grouped by. Whatever is unknown is empty or None."""

    view: str = ""
    device: str = ""
    patient_class: str = ""
    age: float | None = None
    sex: str = ""


@dataclass(frozen=True)
class Rule:
    """A threshold for the images that meet all of its conditions. With none, it is the whole site's."""

    __pydantic_config__ = {"extra": "forbid"}  # A misspelt condition in JSON must not make a rule for everyone.

    threshold: float
    view: str | None = None
    device: str | None = None
    patient_class: str | None = None
    from_age: int | None = None
    under_age: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError("a threshold must lie between 0 and 1")
        if self.view not in (None, "AP", "PA"):
            raise ValueError("the view must be AP or PA")
        for text in (self.device, self.patient_class):
            if text is not None and not (text.strip() and text.isprintable() and len(text) <= 200):
                raise ValueError("a device or a patient class must be a name of up to 200 characters")
        if self.patient_class and not patient_class_in(self.patient_class):
            raise ValueError("that patient class means unknown")
        if self.under_age is not None and not 0 <= (self.from_age or 0) < self.under_age:
            raise ValueError("the ages leave no one in")

    @property
    def conditions(self) -> list[str]:
        named = {"view": self.view, "device": self.device, "patient class": self.patient_class}
        found = [f"{title} {value}" for title, value in named.items() if value]
        if self.from_age or self.under_age:
            found.append(f"age {ages_in_words(self.from_age, self.under_age)}")
        return found

    @property
    def name(self) -> str:
        return ", ".join(self.conditions) or "whole site"

    def fits(self, traits: Traits) -> bool:
        """Say whether an image meets the conditions. A trait that is unknown meets none."""
        patient_class = patient_class_in(self.patient_class or "")
        pairs = ((self.view, traits.view), (self.device, traits.device), (patient_class, traits.patient_class))
        if any(wanted and wanted.casefold() != actual.casefold() for wanted, actual in pairs):
            return False
        if not (self.from_age or self.under_age):
            return True
        return traits.age is not None and (self.from_age or 0) <= traits.age < (self.under_age or float("inf"))


def rule_for(rules: Iterable[Rule], traits: Traits) -> Rule | None:
    """Choose the fitting rule with the most conditions. Among equals the lowest threshold wins, as it misses least."""
    fitting = (rule for rule in rules if rule.fits(traits))
    return min(fitting, key=lambda rule: (-len(rule.conditions), rule.threshold), default=None)


def traits_of(header: Header, patient_class: str = "", caller: str = "") -> Traits:
    """Read an image's traits. The order's patient class comes first, and the caller names a nameless device."""
    view = view_in(header.view, header.series_description, header.study_description)
    patient_class = patient_class_in(patient_class or header.context.patient_class)
    return Traits(view, header.device or caller, patient_class, header.age, header.sex)


def view_in(*texts: str) -> str:
    """Return AP or PA from the first text that names just one of them, or else nothing."""
    for text in texts:
        named = {"ap", "pa"}.intersection(words(text.replace(".", "")))
        if len(named) == 1:
            return named.pop().upper()
    return ""


def patient_class_in(text: str) -> str:
    """Return a patient class as a word, whether it was given as one or as HL7's letter."""
    name = "".join(words(text))
    return _PATIENT_CLASSES.get(name, name)


def ages_in_words(from_age: int | None, under_age: int | None) -> str:
    if not under_age:
        return f"{from_age} and over"
    if not from_age:
        return f"under {under_age}"
    return f"{from_age} to {under_age - 1}"
