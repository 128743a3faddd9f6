"""Thresholds that would give a site the sensitivity it aims for, judged on cases that did not choose them."""

import decimal
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.thresholds import Rule, ages_in_words
from cxr_daemon.labels.measures import Rates, Truths, rates, threshold_for
from cxr_daemon.quality.validation.cases import AGE_BANDS, UNKNOWN, Case, Columns, Grouping, columns_of, groups_of

LEAST_ABNORMAL = 100
"""A threshold from this many abnormal cases lands within 5 points of a sensitivity of 90% about nine times in ten.

benchmarks/group_size.py measures it.
"""
LEAST_NORMAL = 30
WHOLE_SITE = "site"
"""The name of the plan with one threshold for all images."""
FOLDS = 10
_TOLERANCE = 0.05
_GROUPINGS = (Grouping.VIEW, Grouping.DEVICE, Grouping.PATIENT_CLASS, Grouping.AGE)
_FOUR_DIGITS = decimal.Context(prec=4, rounding=decimal.ROUND_FLOOR)

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class ProposedRule:
    rule: Rule
    abnormal: int
    normal: int
    now: Rates
    """As these cases were flagged."""
    proposed: Rates
    """Cross-validated."""


@dataclass(frozen=True)
class Plan:
    """A set of rules that is accepted as a whole."""

    name: str
    """WHOLE_SITE or a grouping."""
    rules: list[ProposedRule]
    proposed: Rates
    """Cross-validated, over all cases."""
    gap: float = 0
    """How far from the aim one threshold for the whole site leaves the sensitivity of the farthest of its groups."""

    @property
    def bare_rules(self) -> list[Rule]:
        return [each.rule for each in self.rules]


@dataclass(frozen=True)
class Proposal:
    sensitivity: float
    plans: list[Plan]
    recommended: str | None = None
    reason: str | None = None
    """Why there is no plan."""


def propose(cases: Sequence[Case], sensitivity: float) -> Proposal:
    """Propose one threshold for the site, and a plan for each grouping that has a group with enough cases."""
    columns = columns_of(cases)
    everyone = np.arange(len(cases))
    if not _has_enough(columns):
        needed = f"{LEAST_ABNORMAL} abnormal and {LEAST_NORMAL} normal studies"
        return Proposal(sensitivity, [], reason=f"Too few cases to choose a threshold: it takes {needed}.")
    threshold = _threshold(columns, sensitivity)
    if threshold is None:
        reason = f"No threshold reaches a sensitivity of {sensitivity:.0%}: too many abnormal studies have no score."
        return Proposal(sensitivity, [], reason=reason)
    folds = _folds(cases)
    site_flags = _held_out_flags(columns, folds, sensitivity)
    site_rule = Rule(threshold)
    plans = [_plan(WHOLE_SITE, columns, site_flags, {site_rule: everyone})]
    for grouping in _GROUPINGS:
        if groups := _group_rules(cases, columns, grouping, sensitivity):
            flags = site_flags.copy()
            for rows in groups.values():
                flags[rows] = _held_out_flags(columns.take(rows), folds[rows], sensitivity)
            rest = np.setdiff1d(everyone, np.concatenate(list(groups.values())))
            gap = max(abs(site_flags[rows][columns.positive[rows]].mean() - sensitivity) for rows in groups.values())
            plans.append(replace(_plan(grouping, columns, flags, groups | {site_rule: rest}), gap=float(gap)))
    widest = max(plans, key=lambda plan: plan.gap)
    if widest.gap > _TOLERANCE:
        return Proposal(sensitivity, plans, widest.name)
    return Proposal(sensitivity, plans, WHOLE_SITE)


def _has_enough(columns: Columns) -> bool:
    scored = columns.positive[~np.isnan(columns.scores)]
    return bool(scored.sum() >= LEAST_ABNORMAL and (~scored).sum() >= LEAST_NORMAL)


def _threshold(columns: Columns, sensitivity: float) -> float | None:
    """Choose a threshold, and round it down to what people can read and type."""
    exact = threshold_for(columns.positive, columns.scores, sensitivity)
    if not exact:
        return None
    return min(float(_FOUR_DIGITS.create_decimal(repr(exact))), 0.9999)


def _folds(cases: Sequence[Case]) -> Rows:
    """Deal the cases into folds at random, but always alike, and with each patient's cases in one fold."""
    patients: dict[object, int] = {}
    numbers = [patients.setdefault(case.patient or position, len(patients)) for position, case in enumerate(cases)]
    return np.random.default_rng(0).permutation(len(patients))[numbers] % FOLDS


def _held_out_flags(columns: Columns, folds: Rows, sensitivity: float) -> Truths:
    """Flag each fold with the threshold that the other folds choose. Where they reach none, flag all that is scored."""
    flags = np.zeros(len(folds), bool)
    for fold in range(FOLDS):
        held_out = folds == fold
        threshold = _threshold(columns.take(np.flatnonzero(~held_out)), sensitivity)
        flags[held_out] = columns.scores[held_out] >= (threshold or 0)
    return flags


def _group_rules(cases: Sequence[Case], columns: Columns, grouping: Grouping, sensitivity: float) -> dict[Rule, Rows]:
    rules = {}
    for name, rows in groups_of(cases, grouping).items():
        group = columns.take(rows)
        is_a_part = name != UNKNOWN and name.isprintable() and len(name) <= 200 and len(rows) < len(cases)
        if is_a_part and _has_enough(group) and (threshold := _threshold(group, sensitivity)):
            rules[_rule(threshold, grouping, name)] = rows
    return rules


def _rule(threshold: float, grouping: Grouping, group: str) -> Rule:
    match grouping:
        case Grouping.VIEW:
            return Rule(threshold, view=group)
        case Grouping.DEVICE:
            return Rule(threshold, device=group)
        case Grouping.PATIENT_CLASS:
            return Rule(threshold, patient_class=group)
    from_age, under_age = next(band for band in AGE_BANDS if ages_in_words(*band) == group)
    return Rule(threshold, from_age=from_age, under_age=under_age)


def _plan(name: str, columns: Columns, flags: Truths, groups: dict[Rule, Rows]) -> Plan:
    proposed = columns._replace(flagged=flags)
    rules = []
    for rule, rows in groups.items():
        abnormal = int(columns.positive[rows].sum())
        now, then = rates(*columns.take(rows)), rates(*proposed.take(rows))
        rules.append(ProposedRule(rule, abnormal, len(rows) - abnormal, now, then))
    return Plan(name, rules, rates(*proposed))
