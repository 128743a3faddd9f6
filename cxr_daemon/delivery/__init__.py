"""Taking messages to their destinations."""

from typing import Protocol

from cxr_daemon.config.destinations import Destination, DicomDestination, Hl7Destination
from cxr_daemon.domain.records import Message


class Sender(Protocol):
    """One connection to a destination. Its methods raise DeliveryError, or a subclass that says more."""

    def send(self, message: Message) -> None: ...

    def check(self) -> None:
        """Reach the destination without sending a result."""

    def close(self) -> None:
        """Hang up. The next call connects again."""


def sender_for(destination: Destination, ae_title: str) -> Sender:
    if isinstance(destination, DicomDestination):
        from cxr_daemon.delivery.dicom import DicomSender

        return DicomSender(destination, destination.calling_ae_title or ae_title)
    if isinstance(destination, Hl7Destination):
        from cxr_daemon.delivery.mllp import MllpSender

        return MllpSender(destination)
    from cxr_daemon.delivery.http import HttpSender

    return HttpSender(destination)
