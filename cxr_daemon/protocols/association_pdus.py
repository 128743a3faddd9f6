"""Rewrites A-ASSOCIATE-RQ and -AC PDUs as devices send them into the strict form that pynetdicom reads (PS3.8 9.3)."""

import struct
from collections.abc import Iterator

ASSOCIATE_REQUEST, ASSOCIATE_ACCEPT = 1, 2

_FIXED_FIELDS = 74
_APPLICATION_CONTEXT, _PRESENTATION_CONTEXTS, _USER_INFORMATION = 0x10, (0x20, 0x21), 0x50
_SYNTAXES = (0x30, 0x40)
_MAXIMUM_LENGTH, _ROLE_SELECTION = 0x51, 0x54
_PRINTABLE = bytes(code if 0x20 <= code < 0x7F and code != ord("\\") else ord("?") for code in range(256))


def normalised(pdu: bytes) -> bytes:
    """Return the PDU without its stray padding, and without the items that we make no use of.

    Raises ValueError, with the cause, if the PDU's structure is broken.
    """
    if len(pdu) < _FIXED_FIELDS:
        raise ValueError("it is shorter than its fixed fields")
    if pdu[0] == ASSOCIATE_REQUEST and not pdu[7] & 1:
        raise ValueError("it does not offer version 1 of the protocol")
    body = b"\0\1\0\0" + _title(pdu[10:26]) + _title(pdu[26:42]) + bytes(32)
    user_information = b""
    for kind, value in _items(pdu[_FIXED_FIELDS:]):
        if kind == _APPLICATION_CONTEXT:
            body += _item(kind, _unpadded(value))
        elif kind in _PRESENTATION_CONTEXTS:
            body += _item(kind, _presentation_context(value))
        elif kind == _USER_INFORMATION:
            user_information = value
    body += _item(_USER_INFORMATION, _user_information(user_information))
    return struct.pack(">BxI", pdu[0], len(body)) + body


def _presentation_context(value: bytes) -> bytes:
    if len(value) < 4 or value[0] % 2 == 0:
        raise ValueError("a presentation context has no odd ID")
    syntaxes = [(kind, _unpadded(name)) for kind, name in _items(value[4:]) if kind in _SYNTAXES]
    return value[:4] + b"".join(_item(kind, name) for kind, name in syntaxes if name)


def _user_information(value: bytes) -> bytes:
    """Keep the PDU length and the roles. To leave any other sub-item unanswered is to decline it."""
    maximum_length, roles = bytes(4), b""
    for kind, content in _items(value):
        if kind == _MAXIMUM_LENGTH and len(content) == 4:
            maximum_length = content
        elif kind == _ROLE_SELECTION:
            roles += _item(kind, content)
    return _item(_MAXIMUM_LENGTH, maximum_length) + roles


def _title(field: bytes) -> bytes:
    return (_unpadded(field) or b"?").ljust(16)


def _unpadded(text: bytes) -> bytes:
    """Read a text as a C program does, up to its first NUL."""
    return text.partition(b"\0")[0].strip().translate(_PRINTABLE)[:64]


def _items(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start + 4 <= len(data):
        kind, length = struct.unpack_from(">BxH", data, start)
        end = start + 4 + length
        if end > len(data):
            raise ValueError(f"an item of type {kind:02X}H is longer than what holds it")
        yield kind, data[start + 4 : end]
        start = end


def _item(kind: int, value: bytes) -> bytes:
    return struct.pack(">BxH", kind, len(value)) + value
