"""Our identity in DICOM associations, and how we open one."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from cxr_daemon.protocols import pynetdicom_patches
from cxr_daemon.protocols.conformance import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from cxr_daemon.protocols.pynetdicom_patches import MAX_PDU, OpenSink

VERIFICATION = UID("1.2.840.10008.1.1")


@dataclass(frozen=True)
class Peer:
    """Another application entity that we call."""

    host: str
    port: int
    ae_title: str
    tls: ssl.SSLContext | None = None


def application_entity(title: str, timeout: float) -> AE:
    entity = AE(title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = IMPLEMENTATION_NAME
    entity.maximum_pdu_size = MAX_PDU
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = entity.connection_timeout = timeout
    return entity


def associate(
    entity: AE,
    peer: Peer,
    contexts: list[PresentationContext],
    roles: Sequence[Any] = (),
    open_sink: OpenSink | None = None,
) -> Association:
    """Open an association, or raise ConnectionError with the cause as its message.

    If the peer accepts none of the contexts, the association is returned all the same, and is not established.
    """
    connected = False
    faults: list[str] = []

    def on_connect(event: evt.Event) -> None:
        nonlocal connected
        pynetdicom_patches.patch(event.assoc, entity.network_timeout or 0, faults.append, open_sink)
        connected = True

    tls_args = None
    if peer.tls:
        tls_args = (peer.tls, peer.host)
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            contexts,
            peer.ae_title,
            max_pdu=MAX_PDU,
            ext_neg=list(roles),
            tls_args=tls_args,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connect)],
        )
    except OSError as error:
        raise ConnectionError(error.strerror or "cannot connect") from error
    if association.is_established or association.rejected_contexts:
        return association
    if association.is_rejected:
        answer: Any = association.acceptor.primitive
        raise ConnectionError(f"the association was rejected: {answer.reason_str}")
    if faults:
        raise ConnectionError(faults[0])
    if connected:
        raise ConnectionError("the association request got no answer, or was aborted")
    if peer.tls:
        raise ConnectionError("cannot connect, or its certificate is not trusted")
    raise ConnectionError("cannot connect")
