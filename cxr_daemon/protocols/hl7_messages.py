"""Reading an HL7 v2 message in its own delimiters and character set, and acknowledging it.

hl7apy takes several milliseconds for a message and refuses many real ones, and a hospital's feed is mostly of no
concern to us. So a message is only split into fields here, and a field is decoded when it is asked for.
"""

import re
import secrets
import time
from dataclasses import dataclass

from cxr_daemon.errors import UnusableMessage
from cxr_daemon.protocols.hl7_text import CODECS, escape

INBOUND_CODECS = {
    **CODECS,
    **{f"8859/{part}": f"iso8859-{part}" for part in range(3, 10)},
    "UNICODE": "utf-8",
    "UTF-8": "utf-8",
    "ISO-8859-1": "latin-1",
    "WINDOWS-1252": "cp1252",
    "ISO IR6": "ascii",
    "ISO IR87": "iso2022_jp_ext",
    "ISO IR159": "iso2022_jp_ext",
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc_kr",
    "BIG-5": "big5",
}
"""The values of MSH-18 that we read: those of HL7 table 0211, and a few that senders use in their place."""

MAX_SEGMENTS = 20_000
UNDECODABLE = "\N{REPLACEMENT CHARACTER}"

_HEADER = re.compile(rb"MSH([^\w\s])([^\w\s]{4,5})\1")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_MAX_FIELDS = 60
_MAX_PARTS = 20
_MAX_LENGTH = 1000
_NULL = '""'
_ERRORS = {"AE": "102^Data type error^HL70357", "AR": "207^Application internal error^HL70357"}


@dataclass(frozen=True)
class _Encoding:
    field: str
    component: str
    repetition: str
    escape: str
    subcomponent: str
    codec: str

    def unescaped(self, text: str) -> str:
        if text == _NULL:
            return ""
        if self.escape in text:
            mark = re.escape(self.escape)
            text = re.sub(rf"{mark}([FSTREHN]|[XCM][0-9A-Fa-f]+|\.[a-z]{{2}}[ +-]*\d*){mark}", self._meaning, text)
        return _CONTROLS.sub(" ", text.replace("\r\n", "\n").replace("\r", "\n"))

    def _meaning(self, match: re.Match[str]) -> str:
        code = match[1]
        if code.startswith("X") and len(code) % 2:
            return bytes.fromhex(code[1:]).decode(self.codec, "replace")
        if code.startswith((".br", ".sp")):
            return "\n"
        literal = {"F": self.field, "S": self.component, "T": self.subcomponent, "R": self.repetition, "E": self.escape}
        return literal.get(code, "")  # The others only format the text.


class Segment:
    """One line of a message. Fields and components are numbered from 1, and whatever is absent is empty."""

    def __init__(self, line: str, encoding: _Encoding) -> None:
        self.name = line[:3]
        self._encoding = encoding
        self._fields = line.split(encoding.field, _MAX_FIELDS)
        if self.name == "MSH":
            self._fields.insert(1, encoding.field)  # MSH-1 is the separator itself.

    def value(self, field: int, component: int = 1) -> str:
        """Return a component of a field's first repetition."""
        raw = _item(self._fields, field)
        if not raw or (component == 1 and raw.isalnum()):
            return raw[:_MAX_LENGTH]
        return self._plain(_item(self._split(raw.partition(self._encoding.repetition)[0]), component - 1))

    def components(self, field: int) -> list[str]:
        """Return the components of a field's first repetition."""
        return list(map(self._plain, self._split(self.raw(field).partition(self._encoding.repetition)[0])))

    def repetitions(self, field: int) -> list[list[str]]:
        """Return the components of each repetition."""
        repetitions = self.raw(field).split(self._encoding.repetition, _MAX_PARTS)
        return [list(map(self._plain, self._split(repetition))) for repetition in repetitions]

    def text(self, field: int) -> str:
        """Return a text field whole, with each repetition on a line of its own."""
        return self._encoding.unescaped(self.raw(field).replace(self._encoding.repetition, "\n"))

    def raw(self, field: int) -> str:
        return _item(self._fields, field)

    def _split(self, repetition: str) -> list[str]:
        return repetition.split(self._encoding.component, _MAX_PARTS)

    def _plain(self, component: str) -> str:
        """Return a component's first subcomponent as one line of text."""
        if not component or component.isalnum():
            return component[:_MAX_LENGTH]
        first = component[:_MAX_LENGTH].partition(self._encoding.subcomponent)[0]
        return " ".join(self._encoding.unescaped(first).split())


class Hl7Message:
    def __init__(self, content: bytes, default_charset: str) -> None:
        """Split a message into its segments. `default_charset` stands in for an empty MSH-18."""
        content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
        match = _HEADER.match(content)
        if match is None or not match[0].isascii():
            raise UnusableMessage("the message does not begin with an MSH segment")
        field, others = match[1].decode(), match[2].decode()
        first_line = re.split(rb"[\r\n]", content[:4096])[0].decode("latin-1")
        declared = _item(first_line.split(field), 17).upper().split(others[1])
        self.charset = next(filter(None, map(str.strip, reversed(declared))), default_charset)
        self.codec = INBOUND_CODECS.get(self.charset, "ascii")
        self._encoding = _Encoding(field, others[0], others[1], others[2], others[3], self.codec)
        text = content.decode(self.codec, "replace")
        # A line feed ends segments only where carriage returns do not: otherwise it is part of a report's text.
        separator = "\r" if "\r" in text.rstrip() else "\n"
        lines = text.split(separator, MAX_SEGMENTS)
        self.is_cut = len(lines) > MAX_SEGMENTS
        """Whether it has too many segments, of which only the first were read."""
        self.segments = [Segment(line.strip("\r\n"), self._encoding) for line in lines[:MAX_SEGMENTS] if line.strip()]
        self.header = self.segments[0]
        event = self.header.value(9, 2) or self.first("EVN").value(1)
        self.kind = f"{self.header.value(9)}^{event}".upper()
        """The message's type and event, as in `ADT^A08`."""

    def first(self, name: str) -> Segment:
        """Return the first segment of a name, or an empty one."""
        return next((segment for segment in self.segments if segment.name == name), self.empty())

    def empty(self) -> Segment:
        return Segment("", self._encoding)


def acknowledgement(message: Hl7Message | None, code: str, reason: str = "") -> bytes:
    """Build an original-mode ACK, in the usual delimiters. `message` is None if it could not be read at all."""
    now, control_id = time.strftime("%Y%m%d%H%M%S%z"), secrets.token_hex(10).upper()
    if message is None:
        message = Hl7Message(b"MSH|^~\\&|", "ASCII")
    header = message.header

    def echo(field: int) -> str:
        raw = header.raw(field)
        if not raw or raw.isalnum():
            return raw[:200]
        return "^".join(escape(component[:200]) for component in header.components(field))

    version = header.value(12) or "2.5.1"
    kind = f"ACK^{escape(header.value(9, 2)[:3])}"
    if version >= "2.3.1":
        kind += "^ACK"
    route = [echo(5) or "CXR-DAEMON", echo(6), echo(3), echo(4)]
    msh = ["MSH", "^~\\&", *route, now, "", kind, control_id, echo(11) or "P", escape(version[:8])]
    if header.raw(18):
        msh += [*[""] * 5, escape(message.charset[:20])]
    lines = ["|".join(msh), f"MSA|{code}|{echo(10)}|{escape(reason[:80])}".rstrip("|")]
    if reason and version >= "2.5":
        lines.append(f"ERR|||{_ERRORS[code]}|E||||{escape(reason[:250])}")
    return "".join(f"{line}\r" for line in lines).encode(message.codec, "replace")


def _item(values: list[str], index: int) -> str:
    if index < len(values):
        return values[index]
    return ""
