"""C-STORE to a PACS."""

import io
from typing import Any

from pydicom import dcmread, uid
from pynetdicom import build_context
from pynetdicom.association import Association

from cxr_daemon.config.destinations import DicomDestination
from cxr_daemon.delivery.captures import decompress
from cxr_daemon.domain.records import Message
from cxr_daemon.errors import DeliveryError, DeliveryRefused, DestinationUnavailable
from cxr_daemon.protocols.associations import VERIFICATION, Peer, application_entity, associate
from cxr_daemon.protocols.conformance import SOP_CLASSES

DELIVERED = (0x0000, 0xB000, 0xB006, 0xB007)
_SYNTAXES: list[Any] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


class DicomSender:
    def __init__(self, destination: DicomDestination, ae_title: str) -> None:
        self._destination = destination
        self._entity = application_entity(ae_title, destination.timeout_s)
        tls = destination.tls.context() if destination.tls else None
        self._peer = Peer(destination.host, destination.port, destination.ae_title, tls)
        self._association: Association | None = None
        self._proposed: set[uid.UID] = set()

    def send(self, message: Message) -> None:
        sop_class = SOP_CLASSES[message.format]
        status = None
        reused = bool(self._association and self._association.is_established and sop_class in self._proposed)
        if reused:
            status = self._store(message)
        if status is None:  # also where a receiver dropped the association that we kept open
            try:
                self._associate({sop_class, *(SOP_CLASSES[document] for document in self._destination.documents)})
            except DestinationUnavailable as error:
                if reused:  # The first try may have arrived.
                    raise DeliveryError(str(error)) from error
                raise
            status = self._store(message)
        if status is None:
            raise self._error("no answer to C-STORE in time, or the association was aborted")
        if status >> 8 == 0xA7:
            raise self._error(f"the receiver is out of resources (status {status:04X})")
        if status not in DELIVERED:
            raise DeliveryRefused(f"the receiver refused it with status {status:04X}")

    def check(self) -> None:
        wanted = {SOP_CLASSES[document] for document in self._destination.documents}
        try:
            association = self._associate({VERIFICATION, *wanted})
            for sop_class in wanted:
                self._require(sop_class)
            if VERIFICATION in self._accepted() and association.send_c_echo().get("Status") != 0:
                raise self._error("C-ECHO failed")
        finally:
            self.close()

    def close(self) -> None:
        if self._association:
            self._association.release()
        self._association = None

    def _store(self, message: Message) -> int | None:
        assert self._association
        self._require(SOP_CLASSES[message.format])
        dataset = dcmread(io.BytesIO(message.payload))
        syntax = dataset.file_meta.TransferSyntaxUID
        if not any(syntax in each.transfer_syntax for each in self._association.accepted_contexts):
            decompress(dataset)
        try:
            return self._association.send_c_store(dataset).get("Status")
        except RuntimeError:  # the association ended just now
            return None

    def _accepted(self) -> set[uid.UID | None]:
        assert self._association
        return {context.abstract_syntax for context in self._association.accepted_contexts}

    def _require(self, sop_class: uid.UID) -> None:
        if sop_class not in self._accepted():
            raise DeliveryRefused(f"the receiver does not accept {sop_class.name}; choose other 'documents'")

    def _associate(self, sop_classes: set[uid.UID]) -> Association:
        self.close()
        contexts = [build_context(name, _SYNTAXES) for name in sorted(sop_classes)]
        if uid.SecondaryCaptureImageStorage in sop_classes:
            contexts.append(build_context(uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit))
        try:
            association = associate(self._entity, self._peer, contexts)
        except ConnectionError as error:
            raise DestinationUnavailable(str(self._error(str(error)))) from error
        self._association, self._proposed = association, sop_classes
        return association

    def _error(self, cause: str) -> DeliveryError:
        return DeliveryError(f"{self._destination.host}:{self._destination.port}: {cause}")
