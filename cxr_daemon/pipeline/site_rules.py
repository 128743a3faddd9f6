"""The threshold rules in force, for the images that the daemon analyses."""

import time

from cxr_daemon.domain.orders import Image
from cxr_daemon.domain.thresholds import Rule, rule_for, traits_of
from cxr_daemon.store import orders, thresholds
from cxr_daemon.store.database import Database

FRESH_FOR = 2.0
"""How many seconds may pass before a change of the rules is noticed."""


class SiteRules:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_model: dict[str, list[Rule]] = {}
        self._read_at = -FRESH_FOR

    def rule_for(self, model: str, image: Image) -> Rule | None:
        if time.monotonic() - self._read_at >= FRESH_FOR:
            self._by_model, self._read_at = thresholds.by_model(self._database), time.monotonic()
        rules = self._by_model.get(model)
        if not rules:
            return None
        patient_class = ""
        if any(rule.patient_class for rule in rules):
            patient_class = self._ordered_class(image)
        return rule_for(rules, traits_of(image.header, patient_class, image.caller))

    def _ordered_class(self, image: Image) -> str:
        """Look up the patient class in the order, where the RIS has sent one before the image."""
        header = image.header
        if not header.accession:
            return ""
        with self._database.read() as connection:
            found = orders.with_accession(connection, header.accession)
        return next(
            (order.context.patient_class for order in found if order.details.patient_id == header.patient_id), ""
        )
