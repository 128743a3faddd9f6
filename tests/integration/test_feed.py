"""Orders, final reports and patient changes from the RIS, and the order's context in what goes out."""

import contextlib
import json
import socket
import ssl
import threading
from dataclasses import replace

import hl7
import pytest
from fhir.resources.R4B.bundle import Bundle
from hypothesis import given
from hypothesis import strategies as st
from pydicom.dataset import Dataset

from cxr_daemon.admin.backup import back_up, restore
from cxr_daemon.config.settings import Retention
from cxr_daemon.demo.receivers import free_port
from cxr_daemon.domain.findings import Finding, FindingName
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.errors import UnusableMessage
from cxr_daemon.intake.header import header_of
from cxr_daemon.intake.hl7_listener import Hl7Port, answer
from cxr_daemon.intake.hl7_news import news_in
from cxr_daemon.protocols.hl7_messages import Hl7Message, acknowledgement
from cxr_daemon.protocols.mllp import Frame, frame
from cxr_daemon.store import conflicts, deliveries, images, jobs, orders, removal, schema, studies, worklist
from cxr_daemon.store.opening import open_store
from cxr_daemon.workflow import withdrawals
from tests.support.bench import FLAGGED, NOT_FLAGGED, Bench, configuration, header, sibling
from tests.support.feed import final_report, merge, message, order, pid, segment
from tests.support.images import image, parsed
from tests.support.needs import run
from tests.support.site import dicom, mllp
from tests.support.waiting import until


class Site(Bench):
    def configure(self, **settings):
        usual = {"data_dir": str(self.config.data_dir), "database_url": self.config.database_url, "hl7_listener": {}}
        self.config = configuration(**usual | settings)
        return self

    def hear(self, text, codec="utf-8", expected="AA"):
        ack = hl7.parse(answer(self.messenger, Frame(text.encode(codec), is_cut=False)).decode(codec))
        assert (ack["MSA.F1"], ack["MSA.F2"]) == (expected, text.split(text[3])[9]), str(ack)
        self.deliver_all()
        return ack

    def film(self, patient_id, accession, verdict=FLAGGED, **fields):
        stored = self.result(header(patient_id=patient_id, accession=accession, **fields), verdict)
        self.deliver_all()
        return stored

    def orus(self, name="ris"):
        return [hl7.parse(payload.decode()) for payload in self.messages(name)]

    def priorities(self):
        return [each["TQ1.F9"] for each in self.orus()]

    def order(self, accession):
        with self.database.read() as connection:
            (found,) = orders.with_accession(connection, accession)
        return found

    def found(self, search):
        entries = worklist.page(self.database, worklist.Filter(search), None, 9).entries
        return sorted(each.order.accession for each in entries)


@pytest.fixture
def site(tmp_path):
    config = configuration(data_dir=str(tmp_path / "data"))
    with open_store(config) as (database, spool):
        yield Site(config, database, spool).configure()


@pytest.fixture
def either_site(bench):
    return Site(bench.config, bench.database, bench.spool).configure()


def test_the_order_in_an_image_reaches_every_output(site, tmp_path):
    site.configure(destinations=[dicom(1), mllp(1), {"name": "fhir", "kind": "fhir", "url": "http://127.0.0.1:1"}])
    request, code = Dataset(), Dataset()
    code.CodeValue, code.CodeMeaning, code.CodingSchemeDesignator = "XRCH", "Chest^PA", "99N"
    request.PlacerOrderNumberImagingServiceRequest, request.RequestedProcedurePriority = "PL|1", "STAT"
    request.RequestedProcedureCodeSequence = [code]
    chest = image(RequestAttributesSequence=[request], AdmissionID="V77", CurrentPatientLocation="ICU 3")
    site.result(header_of(chest), FLAGGED)
    (oru,) = site.orus()
    values = [oru[name] for name in ("OBR.F2", "OBR.F3", "OBR.F4.R1.C2", "PV1.F3", "PV1.F19", "TQ1.F9")]
    assert values == ["PL|1", chest.AccessionNumber, "Chest^PA", "ICU 3", "V77", "S"]
    (tmp_path / "sr.dcm").write_bytes(payload := site.messages("pacs")[0])
    assert "Error" not in run("dciodvfy", tmp_path / "sr.dcm").stderr
    (named,) = parsed(payload).ReferencedRequestSequence
    assert (named.PlacerOrderNumberImagingServiceRequest, named.RequestedProcedureCodeSequence[0]) == ("PL|1", code)
    Bundle.model_validate_json(payload := site.messages("fhir")[0])
    report = json.loads(payload)["entry"][-1]["resource"]
    assert [each["identifier"]["value"] for each in report["basedOn"]] == [chest.AccessionNumber, "PL|1"]
    assert report["encounter"]["identifier"]["value"] == "V77"


def test_an_order_before_its_image(either_site):
    either_site.hear(order("P1", "A1", priority="S"))
    either_site.film("P1", "A1")
    (oru,) = either_site.orus()
    values = [oru[name] for name in ("OBR.F2", "OBR.F3", "OBR.F4", "PV1.F2", "PV1.F3.R1.C2", "TQ1.F9")]
    assert values == ["P-A1", "F-A1", "XRCH", "E", "3", "S"]


def test_an_order_after_its_image_updates_the_result_once(either_site):
    either_site.film("P1", "A1")
    for _ in range(2):
        either_site.hear(order("P1", "A1", priority="S", f24="", f4="4711"))
    either_site.hear(order("P1", "A1", control="SC", priority="R"))
    assert either_site.priorities() == ["A", "S"]
    assert len(either_site.messages("pacs")) == 1


def test_an_order_for_an_image_that_still_waits_is_kept(site):
    site.receive(header(patient_id="P1", accession="A1"))
    site.hear(order("P1", "A1", priority="S", f24="", f4="4711"))
    site.hear(merge("P1", "P2"))
    with jobs.claim(site.leases) as job:
        site.settle(job, FLAGGED)
    assert [(each["PID.F3"], each["TQ1.F9"]) for each in site.orus()] == [("P2", "S")]


def test_an_imaging_order_names_its_accession_number_in_ipc(site):
    details = segment("TQ1", f9="S"), segment("OBR", f2="PL", f4="X"), segment("IPC", f1="A1", f5="DX")
    site.hear(message("OMI^O23^OMI_O23", pid("N1^^^NHS^NH~P1^^^NORTH^MR"), segment("ORC", f1="NW"), *details))
    site.film("P1", "A1")
    assert [(each["OBR.F2"], each["PID.F3.R1.C4"], each["TQ1.F9"]) for each in site.orus()] == [("PL", "NORTH", "S")]


def test_a_cancelled_order_gets_no_priority_even_if_its_flag_was_waiting(site):
    site.hear(order("P1", "A1"))
    site.result(header(patient_id="P1", accession="A1"), FLAGGED)
    site.hear(message("ORM^O01", pid("P1"), segment("ORC", f1="CA", f2="P-A1")))
    (oru,) = site.orus()
    assert (oru["OBX3.F5"], str(oru.segment("TQ1"))) == ("flagged", "TQ1|1")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"finding_priorities": {"pneumothorax": "S"}}, "S"),
        ({"finding_priorities": {"effusion": "S"}, "score_priorities": {"S": 0.95}}, "A"),
        ({"priority": "none", "score_priorities": {"A": 0.8, "S": 0.95}}, "A"),
        ({"priority": "none"}, ""),
    ],
)
def test_a_site_maps_findings_and_scores_to_priorities(site, settings, expected):
    site.configure(destinations=[mllp(1, **settings)])
    site.film("P1", "A1", replace(FLAGGED, findings=(Finding(FindingName.PNEUMOTHORAX, 0.9, 0.5, True),)))
    assert site.priorities() == [expected]


def test_a_destination_takes_some_patient_classes_and_unknown_ones(site):
    site.configure(destinations=[mllp(1, patient_classes=["e"])])
    for accession, patient_class in (("A1", "E"), ("A2", "O")):
        site.hear(order("P1", accession, patient_class=patient_class))
    for accession in ("A1", "A2", "A3"):
        site.film("P1", accession)
    assert [each["OBR.F18"] for each in site.orus()] == ["A1", "A3"]
    site.hear(order("P1", "A2", control="XO", patient_class="E"))
    assert site.orus()[-1]["OBR.F18"] == "A2"


def test_a_final_report_marks_the_study_and_keeps_its_text(either_site):
    site, flagged = either_site, either_site.film("P1", "A1")
    site.hear(site.messages("ris")[0].decode().replace("|RAD|R|", "|RAD|F|"))  # our own result, come back
    site.hear(final_report("P1", "A1", "Not yet.", status="P"))
    site.hear(final_report("OTHER", "A1", "Not theirs."))
    assert not studies.get(site.database, flagged.study_id).is_read
    site.hear(final_report("P1", "A1", "Effusion \\T\\ opacity.\\.br\\No mass.~End\nof text."))
    assert studies.get(site.database, flagged.study_id).is_read
    assert (site.order("A1").report_text, site.order("A1").reported_at) == (
        "Effusion & opacity.\nNo mass.\nEnd\nof text.",
        1767518100,
    )
    site.hear(final_report("P1", "A1", "Corrected.", status="C"))
    for _ in range(2):
        site.hear(final_report("P1", "A1", "ADDENDUM: a mass.", status="C"))
    site.hear(order("P1", "A1", priority="S"))
    assert (site.order("A1").report_text, site.order("A1").is_reported, len(site.orus())) == (
        "Corrected.\n\nADDENDUM: a mass.",
        True,
        1,
    )


@pytest.mark.parametrize("purpose", [Purpose.CATCH_UP, Purpose.LIVE])
def test_no_result_follows_the_final_report_to_the_ris(site, purpose):
    site.configure(destinations=[dicom(1), mllp(1), {"name": "fhir", "kind": "fhir", "url": "http://127.0.0.1:1"}])
    site.hear(order("P1", "A1"))
    site.hear(final_report("P1", "A1", "Effusion."))
    late = site.result(header(patient_id="P1", accession="A1"), NOT_FLAGGED, purpose=purpose)
    site.deliver_all()
    site.reanalyse(late, FLAGGED)
    assert [len(site.messages(name)) for name in ("ris", "fhir", "pacs")] == [0, 2, 3]


def test_a_final_report_cancels_a_waiting_result_but_not_a_withdrawal(site):
    site.result(header(patient_id="P1", accession="A1"), FLAGGED)
    site.hear(final_report("P1", "A1", "Effusion."))
    assert site.orus() == []
    wrong = site.film("P2", "A2")
    site.hear(final_report("P2", "A2", "Clear."))
    withdrawals.withdraw(site.messenger, [wrong.id])
    site.hear(final_report("P2", "A2", "Still clear.", status="C"))
    assert [each["OBX3.F5"] for each in site.orus()] == ["flagged", "withdrawn"]


def test_a_changed_name_is_shown_and_a_stale_image_does_not_undo_it(either_site):
    site = either_site
    site.film("P1", "OLD", patient_name="Trauma^Unknown")
    site.age(5)
    first = site.film("P1", "A1", patient_name="Trauma^Unknown")
    site.hear(message("ADT^A08", pid("P1", "Müller^Zoë^^Jr^Dr"), version="2.3", charset="8859/1"), "latin-1")
    site.result(sibling(first.header), FLAGGED)
    site.film("P1", "A2", NOT_FLAGGED, patient_name="Trauma^Unknown")
    assert (site.found("zoe"), site.found("trauma")) == (["A1", "A2", "OLD"], [])
    assert site.order("A1").details.patient_name == "Müller^Zoë^^Dr^Jr"
    told = [(each["OBR.F18"], each["PID.F5"]) for each in site.orus()[2:]]
    assert told == [("A1", "Müller"), ("A2", "Müller")]  # The old study's flag is not sent again.


@pytest.mark.parametrize(("event", "survivor_is_known"), [("A40", True), ("A40", False), ("A47", False)])
def test_a_merge_moves_the_orders_and_withdraws_nothing(either_site, event, survivor_is_known):
    site = either_site
    if survivor_is_known:
        site.hear(order("NEW7", "A1", name="Real^Rita"))
    first = site.film("TEMP1", "A1", patient_name="Trauma^Unknown")
    for _ in range(2):
        site.hear(merge("TEMP1", "NEW7", "Real^Rita", event))
    assert site.result(first.header, FLAGGED) is None
    site.film("TEMP1", "A2", patient_name="Trauma^Unknown")
    told = [(each["PID.F3"], each["PID.F5"], each["OBR.F18"], each["OBX3.F5"]) for each in site.orus()[1:]]
    assert told == [("NEW7", "Real", "A1", "flagged"), ("NEW7", "Real", "A2", "flagged")]
    assert (site.found("new7 rita"), site.found("temp1")) == (["A1", "A2"], [])
    assert len(images.of_patient_id(site.database, "NEW7")) == len(site.messages("pacs")) == 2

    assert removal.erase_patient(site.database, site.spool, "NEW7") == 2
    assert [site.count(table) for table in (schema.patients, schema.orders, schema.former_identities)] == [0, 0, 0]


def test_an_id_that_is_changed_twice_and_back_again(site):
    site.film("A", "A1")
    for old, new, expected in (("A", "B", "B"), ("B", "C", "C"), ("A", "B", "C"), ("C", "A", "A")):
        site.hear(merge(old, new, event="A47"))
        assert site.order("A1").details.patient_id == expected


def test_a_merge_ends_a_conflict_between_its_patients(site):
    for patient_id in "AB":
        site.result(header(patient_id=patient_id), FLAGGED, picture=7)
    assert conflicts.count_open(site.database) == 1
    site.hear(merge("A", "B"))
    assert conflicts.count_open(site.database) == 0


def test_after_a_restore_only_an_image_brings_a_flag_back(site, tmp_path):
    first = site.film("P1", "A1")
    back_up(site.config, tmp_path / "backup")
    restore(config := configuration(data_dir=str(tmp_path / "restored")), tmp_path / "backup")
    with open_store(config) as (database, spool):
        restored = Site(config, database, spool).configure()
        restored.hear(order("P1", "A1", priority="S"))
        assert deliveries.queues(database, ["ris"])[0].held == 1
        restored.result(sibling(first.header), NOT_FLAGGED)
        assert restored.deliver("ris") is None
        restored.result(sibling(first.header), FLAGGED)
        assert b"S^Stat" in restored.deliver("ris").message.payload


def test_the_rest_of_the_hospitals_feed_is_acknowledged_and_dropped(site):
    site.hear(order("P1", "L1", f24="LAB", f4="CBC^Blood count"))
    site.hear(order("P1", "L2", f24="", f4="CBC^Blood count"))
    site.hear(order("P1", "C1", f24="", f4="1^CT Thorax"))
    site.hear(order("P1", "C2", f24="CT"))
    site.hear(final_report("P1", "L1", "Normal."))
    site.hear(message("ADT^A08", pid("P1", "Müller")), "latin-1")
    site.hear(merge("P1", "P2"))
    site.hear(message("SIU^S12", pid("P1")))
    assert site.count(schema.patients) == 0
    site.hear(order("P1", "A1", f24="", f4="1^Röntgen Thorax"))
    assert site.count(schema.orders) == 1


def test_orders_expire_and_are_backed_up(either_site, tmp_path):
    site = either_site
    site.hear(order("P1", "NO-IMAGE"))
    site.hear(order("P2", "A2"))
    site.film("P2", "A2")
    site.hear(merge("P2", "P3"))
    back_up(site.config, tmp_path / "backup")
    site.age(31)
    removal.expire(site.database, site.spool, Retention())
    assert (site.count(schema.orders), site.order("A2").details.patient_id) == (1, "P3")
    assert removal.patient_issuers(site.database, "P1") == set()
    restore(config := configuration(data_dir=str(tmp_path / "restored")), tmp_path / "backup")
    with open_store(config) as (database, spool):
        assert Site(config, database, spool).order("NO-IMAGE").context.visit_number == "V77"


@pytest.mark.parametrize(
    ("charset", "codec", "name"),
    [("8859/5", "iso8859-5", "Иванов"), ("GB 18030-2000", "gb18030", "王亅"), ("~ISO IR87", "iso2022_jp", "山田^万")],
)
def test_declared_character_sets_and_other_delimiters(site, charset, codec, name):
    text = message("ORM^O01", pid("P1", name), segment("OBR", f18="A1", f24="CR"), charset=charset)
    site.hear(text, codec)
    assert site.order("A1").details.patient_name == name
    site.hear(text.replace("A1", "A2").replace("|", "#").replace("^", "*").replace("\r", "\n"), codec)
    assert site.order("A2").details.patient_name == name


def test_undecodable_text_in_an_order_is_refused_with_its_cause(site):
    ack = site.hear(order("P1", "A1", name="Müller"), "latin-1", expected="AE")
    assert ("MSH-18" in ack["MSA.F3"], site.count(schema.orders)) == (True, 0)


@given(cuts=st.lists(st.tuples(st.integers(0, 400), st.integers(0, 5), st.binary(max_size=3)), max_size=6))
def test_any_damaged_message_is_read_or_refused_and_can_be_acknowledged(cuts):
    content = (order("P1", "A1") + final_report("P1", "A1", "\\X41\\").partition("\r")[2]).encode()
    for start, length, insert in cuts:
        content = content[:start] + insert + content[start + length :]
    read = None
    with contextlib.suppress(UnusableMessage):
        read = Hl7Message(content, "UNICODE UTF-8")
        news_in(read, configuration(hl7_listener={}).hl7_listener, ["chest"])
    lines = acknowledgement(read, "AE", "why").split(b"\r")
    assert [line[:4] for line in lines[:2]] == [b"MSH|", b"MSA|"]


@contextlib.contextmanager
def listening(site, tls=None, **settings):
    site.configure(hl7_listener={"port": (number := free_port()), **settings})
    with contextlib.closing(Hl7Port(site.config.hl7_listener, lambda: site.messenger)) as port:
        port.use_tls(tls)
        thread = threading.Thread(target=port.run)
        thread.start()
        try:
            yield lambda source="127.0.0.1": socket.create_connection(("127.0.0.1", number), 30, (source, 0))
        finally:
            port.stop(5)
            thread.join()


def exchange(connection, text):
    """The acknowledgement's MSA segment, or nothing if the connection is closed."""
    with contextlib.suppress(OSError):
        connection.sendall(frame(text.encode()))
        return connection.recv(9999).partition(b"\rMSA|")[2]
    return b""


def test_the_port_admits_only_listed_addresses_and_keeps_its_limits(site):
    with listening(site, allowed_addresses=["127.0.0.1"], max_connections=1, max_message_mb=1) as connect:
        with connect("127.0.0.2") as unlisted:
            assert exchange(unlisted, order("P1", "A0")) == b""
        with connect() as first:
            assert exchange(first, order("P1", "A1")).startswith(b"AA")
            with connect() as second:
                assert exchange(second, order("P1", "A0")) == b""
            document = segment("OBX", f2="ED", f5="x" * 3_000_000)
            assert b"over the limit of 1 MB" in exchange(first, order("P1", "A0") + document)
            assert exchange(first, message("MDM^T02", document)).startswith(b"AA")
            assert b"20000 segments" in exchange(first, order("P1", "A0") + "NTE|\r" * 100_000)
            assert b"more than 500" in exchange(first, order("P1", "A0") + "OBR|\r" * 10_000)
            assert exchange(first, "not HL7").startswith(b"AE")

        def is_admitted():
            with connect() as later:
                return exchange(later, order("P1", "A1"))

        until(is_admitted)
    assert site.count(schema.orders) == 1


def test_the_port_with_tls_and_a_database_that_is_away(site, certificates, monkeypatch):
    client = ssl.create_default_context(cafile=certificates.ca)
    client.load_cert_chain(certificates.ours["certificate"], certificates.ours["key"])
    monkeypatch.setattr("cxr_daemon.store.database.LOCK_TIMEOUT", 0.01)
    with listening(site, certificates.server) as connect:
        with connect() as plain:
            assert exchange(plain, order("P1", "A0")) == b""
        with client.wrap_socket(connect(), server_hostname="127.0.0.1") as secure:
            with site.database.write():
                assert exchange(secure, order("P1", "A1")).startswith(b"AR")
            assert exchange(secure, order("P1", "A1")).startswith(b"AA")
