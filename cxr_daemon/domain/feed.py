"""What the hospital's HL7 feed can tell us."""

from dataclasses import dataclass

from cxr_daemon.domain.identity import OrderContext, OrderStatus, PatientDetails
from cxr_daemon.domain.orders import Order


@dataclass(frozen=True)
class FinalReport:
    text: str
    """Empty if the report came only as a document."""
    signed_at: float | None

    def applied_to(self, earlier: str) -> str | None:
        """Return the order's whole text. A corrected report replaces the earlier one, and an addendum follows it."""
        is_addendum = self.text.casefold().startswith("addend") and earlier not in self.text
        if not self.text or (is_addendum and self.text in earlier):
            return earlier or None
        if is_addendum:
            return f"{earlier}\n\n{self.text}"
        return self.text


@dataclass(frozen=True)
class OrderNews:
    """An order as the RIS states it now, with its final report if that is the news."""

    patient: PatientDetails
    accession: str
    """Empty if the message has none. The filler's or the placer's number then stands in for it."""
    context: OrderContext
    is_radiography: bool
    status: OrderStatus | None = None
    """None if the message leaves it as it is."""
    report: FinalReport | None = None

    @property
    def number(self) -> str:
        """The accession number under which a new order is kept."""
        return self.accession or self.context.filler_number or self.context.placer_number

    def matching(self, orders: list[Order]) -> list[Order]:
        """Return those of the patient's orders that the message speaks of."""
        filler, placer = self.context.filler_number, self.context.placer_number
        for number in filter(None, (self.accession, filler, placer)):
            if found := [order for order in orders if order.accession == number]:
                return found
        if self.accession:  # One order of the RIS's can have several accession numbers, and this is a further one.
            return []
        if filler:
            return [order for order in orders if order.context.filler_number == filler]
        return [order for order in orders if placer and order.context.placer_number == placer]


@dataclass(frozen=True)
class PatientNews:
    """A patient as the RIS states them now."""

    patient: PatientDetails
    retired: PatientDetails | None = None
    """The ID that has been merged into this patient's, or changed to it."""


News = OrderNews | PatientNews
