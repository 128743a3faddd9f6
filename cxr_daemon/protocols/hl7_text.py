"""Text as HL7 v2 data. hl7apy leaves some delimiters and all control characters as they are, so this is ours."""

from cxr_daemon.domain.identity import without_accents

CODECS = {
    "UNICODE UTF-8": "utf-8",
    "8859/1": "latin-1",
    "8859/2": "iso8859-2",
    "8859/15": "iso8859-15",
    "ASCII": "ascii",
}

_ESCAPES = str.maketrans(
    {chr(code): f"\\X{code:02X}\\" for code in (*range(0x20), 0x7F)}
    | {"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"}
)
_NAME_KINDS = "AIP"  # table 0465: alphabetic, ideographic, phonetic


def escape(text: str, charset: str = "UNICODE UTF-8") -> str:
    """Escape text for a field. A character that the set lacks becomes a hexadecimal escape of its UTF-8 bytes."""
    if text == '""':  # HL7's null, which tells a receiver to erase the field
        return "\\X2222\\"
    escaped = text.translate(_ESCAPES)
    if _fits(escaped, charset):
        return escaped
    return "".join(_in_charset(char, charset) for char in escaped)


def person_name(dicom_name: str, charset: str = "UNICODE UTF-8") -> str:
    """Write a DICOM name as XPN repetitions. DICOM ends prefix^suffix, HL7 suffix^prefix."""
    groups = [
        (kind, group) for kind, group in zip(_NAME_KINDS, dicom_name.split("=", 2), strict=False) if group.strip("^")
    ]
    names = []
    for kind, group in groups:
        family, given, middle, prefix, suffix = (*group.split("^", 4), "", "", "", "")[:5]
        parts = [
            escape(_without_lost_accents(part, charset), charset) for part in (family, given, middle, suffix, prefix)
        ]
        if len(groups) > 1:
            parts += ["", "", kind]
        names.append("^".join(parts).rstrip("^"))
    return "~".join(names)


def _in_charset(char: str, charset: str) -> str:
    if _fits(char, charset):
        return char
    return f"\\X{char.encode().hex().upper()}\\"


def _without_lost_accents(text: str, charset: str) -> str:
    """Replace each letter that the character set lacks by its base letter, if the set has that."""
    letters = []
    for char in text:
        base = without_accents(char)
        if not _fits(char, charset) and _fits(base, charset):
            letters.append(base)
        else:
            letters.append(char)
    return "".join(letters)


def _fits(text: str, charset: str) -> bool:
    return text.isascii() or text.encode(CODECS[charset], "ignore").decode(CODECS[charset]) == text
