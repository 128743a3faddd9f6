"""The threshold rules that an administrator has accepted, for each bundle, and the record of each change."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from cxr_daemon.domain.thresholds import Rule
from cxr_daemon.store import accounts, facts
from cxr_daemon.store.database import Database

_KIND, _IN_USE = "threshold_rules", "in_use"


def by_model(database: Database) -> dict[str, list[Rule]]:
    stored = facts.of_kind(database, _KIND)
    return {model: [Rule(**rule) for rule in rules] for model, rules in stored.items() if rules}


def note_models(database: Database, in_use: Mapping[str, str]) -> None:
    """Put each change of the live bundle, its threshold or the candidate into the audit trail."""
    known = facts.of_kind(database, _IN_USE)
    for action, now in in_use.items():
        if (before := known.get(action, "none")) != now:
            accounts.record(database, "configuration", "local", action, f"{now} (was {before})")
            facts.put(database, _IN_USE, action, now)


def accept(database: Database, model: str, rules: Sequence[Rule], user: str, address: str) -> None:
    """Put rules in the place of a bundle's present ones. The audit trail gets both, before they take effect."""
    before = by_model(database).get(model, [])
    accounts.record(database, user, address, "thresholds", f"{model}: {in_words(rules)} (was {in_words(before)})")
    facts.put(database, _KIND, model, [asdict(rule) for rule in rules])


def in_words(rules: Sequence[Rule]) -> str:
    return "; ".join(f"{rule.threshold} for {rule.name}" for rule in rules) or "no rules"
