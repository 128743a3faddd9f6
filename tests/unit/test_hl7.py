import itertools
import re
import time

import hl7
import pytest
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st

from cxr_daemon.delivery.mllp import acknowledgement
from cxr_daemon.domain.records import Report
from cxr_daemon.protocols.hl7_text import CODECS, person_name
from cxr_daemon.protocols.mllp import FrameReader, frame
from cxr_daemon.reporting import oru
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, configuration, header
from tests.support.site import mllp


def encoded(verdict=FLAGGED, fields=None, withdraws=None, **settings):
    destination = configuration(destinations=[mllp(1, **settings)]).destinations[0]
    return oru.build(Report(header(**fields or {}), verdict, withdraws), destination).payload


def message(*arguments, **settings):
    return hl7.parse(encoded(*arguments, **settings).decode(CODECS[settings.get("charset", "UNICODE UTF-8")]))


def test_a_flag_raises_the_priority():
    found = message(fields={"patient_id": "7", "issuer": "H1", "accession": "A9", "study_uid": "1.2.3"})
    wanted = {
        "MSH.F9.R1.C3": "ORU_R01",
        "MSH.F12": "2.5.1",
        "MSH.F18": "UNICODE UTF-8",
        "PID.F3": "7",
        "PID.F3.R1.C4": "H1",
        "PV1.F2": "U",
        "OBR.F18": "A9",
        "OBR.F24": "RAD",
        "OBR.F25": "R",
        "OBR.F27.R1.C6": "A",
        "OBR.F44": "30745-4",
        "OBX1.F5": "1.2.3",
        "OBX2.F8": "A",
        "OBX5.F5": "882784691000119100",
    }
    assert {key: found[key] for key in wanted} == wanted
    assert str(found.segment("TQ1")[9]) == "A^ASAP^HL70485"
    assert re.fullmatch(r"\d{14}[+-]\d{4}", found["MSH.F7"])
    assert "suspected COVID-19" in found["OBX2.F5"]


@pytest.mark.parametrize(("verdict", "withdraws"), [(NOT_FLAGGED, None), (NOT_ANALYSED, None), (FLAGGED, "earlier")])
def test_nothing_else_has_a_flag_or_a_priority(verdict, withdraws):
    found = message(verdict, withdraws=withdraws)
    assert str(found.segment("TQ1")) == "TQ1|1"
    assert not str(found.segment("OBR")[27])
    assert not any(str(segment[8]) for segment in found.segments("OBX"))
    assert not re.search(r"\bnormal\b", str(found), re.I)
    assert "not a diagnosis" in found["OBX2.F5"]
    assert ("score^" in str(found)) == (verdict is NOT_FLAGGED)
    assert (found["OBR.F25"], found["OBX2.F11"]) == (("C", "W") if withdraws else ("R", "R"))


@pytest.mark.parametrize("version", ["2.3.1", "2.4", "2.5", "2.5.1"])
def test_each_version_has_its_own_structure(version):
    text = encoded(version=version).decode()
    assert ("\rTQ1|" in text) == version.startswith("2.5")
    assert parse_message(text).validate()


def test_a_receivers_habits():
    habits = {
        "accession_fields": ["OBR-2", "OBR-3"],
        "priority": "S",
        "processing_id": "T",
        "issuer": "H2",
        "receiving_facility": "R|S^1.2^ISO",
    }
    found = message(fields={"accession": "A9"}, **habits)
    keys = ("OBR.F2", "OBR.F3", "OBR.F18", "TQ1.F9", "MSH.F11", "PID.F3.R1.C4", "MSH.F6", "MSH.F6.R1.C3")
    assert [str(found.segment("TQ1")[9][0][0]) if key == "TQ1.F9" else found[key] for key in keys] == [
        "A9",
        "A9",
        "",
        "S",
        "T",
        "H2",
        "R|S",
        "ISO",
    ]


@pytest.mark.parametrize(
    ("name", "charset", "expected"),
    [
        ("Doe^Jane^Q^Dr^Jr", "ASCII", "Doe^Jane^Q^Jr^Dr"),
        ("Müller|O&Neil^Zoë~A", "8859/1", "Müller\\F\\O\\T\\Neil^Zoë\\R\\A"),
        ("Dvořák^Zoë", "8859/1", "Dvorák^Zoë"),
        ("王", "ASCII", "\\XE78E8B\\"),
        ("Yamada^Tarou=山田^太郎", "UNICODE UTF-8", "Yamada^Tarou^^^^^^A~山田^太郎^^^^^^I"),
    ],
)
def test_names(name, charset, expected):
    assert person_name(name, charset) == expected


NASTY = st.text(st.sampled_from('|^~\\&\r\n\x0b\x1c{}"é山 X') | st.characters(codec="utf-8"), min_size=1).filter(
    lambda text: text == text.strip()
)


@given(text=NASTY, charset=st.sampled_from(list(CODECS)))
def test_any_text_stays_in_its_field(text, charset):
    fields = dict.fromkeys(("patient_id", "issuer", "patient_name", "accession", "study_uid"), text)
    payload = encoded(fields=fields, charset=charset)
    segments, plain = payload.split(b"\r"), encoded(fields={"birth_date": "20000101"}).split(b"\r")
    assert [segment[:3] for segment in segments] == [segment[:3] for segment in plain]
    assert not re.search(rb"[\x00-\x0c\x0e-\x1f]", payload)
    letters = {"F": "|", "S": "^", "T": "&", "R": "~", "E": "\\"}
    field = segments[3].decode(CODECS[charset]).split("|")[18]
    assert not re.search("[&^~]", field)
    assert re.sub(r"\\(.)([0-9A-F]*)\\", lambda m: letters.get(m[1]) or bytes.fromhex(m[2]).decode(), field) == text


class Chunks:
    def __init__(self, chunks):
        self.recv = lambda _: chunks.pop(0) if chunks else b""
        self.settimeout = self.setsockopt = lambda *_: None


@given(
    payloads=st.lists(st.binary().filter(lambda data: not set(data) & {0x0B, 0x1C})),
    noise=st.sampled_from([b"", b"\r\n"]),
    cuts=st.sets(st.integers(1, 200)),
)
def test_frames_survive_any_splitting(payloads, noise, cuts):
    stream = b"".join(noise + frame(payload) for payload in payloads)
    edges = sorted({0, len(stream), *(cut for cut in cuts if cut < len(stream))})
    reader = FrameReader(Chunks([stream[a:b] for a, b in itertools.pairwise(edges)]), limit=5)
    frames = list(iter(lambda: reader.read(time.monotonic() + 60), None))
    assert [(each.content[:5], each.is_cut) for each in frames] == [(each[:5], len(each) > 5) for each in payloads]


@given(st.binary().filter(lambda data: b"MSA" not in data))
def test_rubbish_acknowledges_nothing(answer):
    assert acknowledgement(answer)[0] not in ("AA", "CA")
