"""DICOM PDUs built byte by byte, for peers that bend the rules."""

import struct

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom.dsutils import encode

CR = uid.ComputedRadiographyImageStorage.encode()
EXPLICIT = uid.ExplicitVRLittleEndian.encode()


def item(kind, value):
    return struct.pack(">BxH", kind, len(value)) + value


def pdu(kind, body):
    return struct.pack(">BxI", kind, len(body)) + body


USUAL_USER = item(0x51, struct.pack(">I", 1 << 20)) + item(0x52, b"1.2.3")


def association_request(called=b"CXRAI", caller=b"PACS", user=USUAL_USER, sop_class=CR, syntax=EXPLICIT, **fields):
    context = item(0x20, bytes([fields.get("context_id", 1), 0, 0, 0]) + item(0x30, sop_class) + item(0x40, syntax))
    return _association(
        1, called.ljust(16) + caller.ljust(16), context + fields.get("more", b""), user, fields.get("version", 1)
    )


def association_accept(context_ids, titles, user):
    contexts = b"".join(item(0x21, bytes([number, 0, 0, 0]) + item(0x40, EXPLICIT)) for number in context_ids)
    return _association(2, titles, contexts, user)


def _association(kind, titles, contexts, user, version=1):
    application = item(0x10, b"1.2.840.10008.3.1.1.1")
    return pdu(kind, struct.pack(">H2x", version) + titles + bytes(32) + application + contexts + item(0x50, user))


def fragment(data, is_command=False, is_last=True):
    return pdu(4, struct.pack(">IBB", len(data) + 2, 1, is_command + 2 * is_last) + data)


def store_command(instance_uid="1.2.3"):
    command = Dataset()
    command.AffectedSOPClassUID, command.AffectedSOPInstanceUID = CR.decode(), instance_uid
    command.CommandField, command.MessageID, command.Priority, command.CommandDataSetType = 1, 1, 0, 1
    return fragment(encode(command, True, True), is_command=True)


def read_pdu(connection):
    """The next PDU, or nothing if the peer has closed."""
    with connection.makefile("rb", buffering=0) as stream:
        data = b""
        while len(data) < (wanted := 6 + int.from_bytes(data[2:6]) * (len(data) >= 6)):
            if not (piece := stream.read(wanted - len(data))):
                return b""
            data += piece
        return data
