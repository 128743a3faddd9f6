"""Receivers' habits and faults, over real sockets."""

import contextlib
import dataclasses
import http.server
import json
import socket
import threading

import pytest
from pydicom import uid

from cxr_daemon import reporting
from cxr_daemon.delivery import dispatcher, sender_for
from cxr_daemon.demo.receivers import Pacs, Ris, ack, free_port
from cxr_daemon.domain.records import Report
from cxr_daemon.errors import DeliveryError, DeliveryRefused
from cxr_daemon.reporting.capture import build as capture_of
from cxr_daemon.store import deliveries, schema
from tests.support.bench import FLAGGED, configuration, header
from tests.support.images import chest_pixels, parsed
from tests.support.needs import program, run
from tests.support.servers import running
from tests.support.site import dicom, mllp
from tests.support.waiting import until


@contextlib.contextmanager
def sending(settings):
    """Yields a function that sends a new message, or a given one, and says how that ended."""
    destination = configuration(destinations=[settings]).destinations[0]

    def send(message=None):
        send.last = message or reporting.messages(Report(header(), FLAGGED), destination)[0]
        try:
            sender.send(send.last)
        except DeliveryError as error:
            send.error = str(error)
            return "refused" if isinstance(error, DeliveryRefused) else "deferred"
        return "delivered"

    with contextlib.closing(sender_for(destination, "CXRAI")) as sender:
        yield send


def trickle(connection, data):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in data:
        connection.sendall(bytes([byte]))


ANSWERS = {
    "commit accept": (lambda c, n: c.sendall(ack(n, b"CA")), "delivered"),
    "split": (lambda c, n: trickle(c, ack(n)), "delivered"),
    "line feeds": (lambda c, n: c.sendall(ack(n).replace(b"\rMSA", b"\r\nMSA")), "delivered"),
    "two acks": (lambda c, n: c.sendall(ack(n, b"CA") + ack(n)), "delivered"),
    "another's first": (lambda c, n: c.sendall(ack(b"1", b"AE") + ack(n)), "delivered"),
    "then hangs up": (lambda c, n: (c.sendall(ack(n)), c.shutdown(socket.SHUT_RDWR)), "delivered"),
    "error": (
        lambda c, n: c.sendall(ack(n + b"|Erika is unknown", b"AE").replace(b"|Erika is unknown|P", b"|P")),
        "refused",
    ),
    "reject with no id": (lambda c, _: c.sendall(ack(b"", b"AR")), "refused"),
    "wrong id": (lambda c, _: c.sendall(ack(b"1")), "deferred"),
    "accept with no id": (lambda c, _: c.sendall(ack(b"")), "deferred"),
    "silence": (lambda *_: None, "deferred"),
    "hangs up": (lambda c, _: c.shutdown(socket.SHUT_RDWR), "deferred"),
    "no end": (lambda c, _: c.sendall(b"\x0b" + b"x" * 3_000_000), "deferred"),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_mllp_answers(ris, case):
    ris.answer, expected = ANSWERS[case]
    with sending(mllp(ris.port, timeout_s=0.5 if expected == "deferred" else 30)) as send:
        assert [send(), send()] == [expected] * 2
        assert "Erika" not in getattr(send, "error", "")


def test_a_late_ack_is_not_taken_for_the_next_messages(ris):
    late = threading.Event()
    ris.answer = lambda connection, number: (late.wait(), connection.sendall(ack(number)))
    with sending(mllp(ris.port, timeout_s=1)) as send:
        assert send() == "deferred"
        ris.answer = lambda connection, number: connection.sendall(ack(number, b"AE"))
        late.set()
        assert send() == "refused"


class Moody(Pacs):
    status = 0

    def store(self, event):
        if self.status == "hang":
            until(lambda: self.status != "hang")
        if self.status == "abort":
            event.assoc.abort()
        return self.status if isinstance(self.status, int) else 0


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (0xB000, "delivered"),
        (0xB006, "delivered"),
        (0xB007, "delivered"),
        (0xA700, "deferred"),
        (0xA900, "refused"),
        (0xC000, "refused"),
        (0x0107, "refused"),
        ("hang", "deferred"),
        ("abort", "deferred"),
    ],
)
def test_c_store_answers(status, expected):
    with contextlib.closing(Moody()) as pacs, sending(dicom(pacs.port, timeout_s=2)) as send:
        pacs.status = status
        assert send() == expected
        pacs.status = 0
        assert send() == "delivered"


def test_an_old_pacs_that_takes_only_implicit_vr(tmp_path):
    port = free_port()
    with running([program("storescp"), "+xi", "-od", tmp_path, port], port), sending(dicom(port)) as send:
        assert send() == "delivered"
    (stored,) = (parsed(path.read_bytes()) for path in tmp_path.iterdir())
    assert (stored.file_meta.TransferSyntaxUID, stored.SOPInstanceUID) == (uid.ImplicitVRLittleEndian, send.last.id)
    assert stored.ContentSequence == parsed(send.last.payload).ContentSequence


@pytest.mark.parametrize(
    ("option", "syntax", "colours"),
    [
        ("+xa", uid.JPEGBaseline8Bit, "YBR_FULL_422"),
        ("+x=", uid.ExplicitVRLittleEndian, "RGB"),
        ("+xi", uid.ImplicitVRLittleEndian, "RGB"),
    ],
)
def test_a_capture_goes_in_jpeg_only_to_a_pacs_that_takes_it(tmp_path, option, syntax, colours):
    port = free_port()
    capture = capture_of(Report(header(), FLAGGED), (chest_pixels() >> 4).astype("u1"))
    with running([program("storescp"), option, "-od", tmp_path, port], port), sending(dicom(port)) as send:
        assert send(capture) == "delivered"
    (path,) = tmp_path.iterdir()
    stored = parsed(path.read_bytes())
    assert (stored.file_meta.TransferSyntaxUID, stored.PhotometricInterpretation) == (syntax, colours)
    assert (stored.SOPInstanceUID, stored.LossyImageCompression) == (capture.id, "01")
    assert abs(stored.pixel_array.astype(int) - parsed(capture.payload).pixel_array).mean() < 0.2
    assert "Error" not in run("dciodvfy", path, check=False).stderr


def test_a_pacs_without_the_class_says_so(pacs):
    pacs._entity._servers[0].contexts[:] = pacs._entity._servers[0].contexts[:1]
    with sending(dicom(pacs.port)) as send:
        assert send() == "refused"
        assert "Comprehensive 3D SR" in send.error


@pytest.mark.parametrize("kind", [dicom, mllp])
def test_down_or_mute(kind):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        for port in (free_port(), mute.getsockname()[1]):
            with sending(kind(port, timeout_s=0.3)) as send:
                assert send() == "deferred"


class FhirServer(http.server.ThreadingHTTPServer):
    """Keeps resources by their address, as a FHIR server does."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FhirHandler)
        self.resources, self.status, self.port = {}, 200, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class FhirHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        entries = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["entry"]
        self.server.authorization = self.headers["Authorization"]
        self.server.resources |= {entry["request"]["url"]: entry["resource"] for entry in entries}
        self.send_response(abs(self.server.status))
        self.end_headers()
        answer = {"type": "transaction-response", "entry": [{"response": {"status": "201 Created"}} for _ in entries]}
        self.wfile.write(json.dumps(answer).encode() if self.server.status > 0 else b"<html>Sign in</html>")


def fhir(port, scheme="http", **more):
    return {"name": "fhir", "kind": "fhir", "url": f"{scheme}://127.0.0.1:{port}/fhir"} | more


def test_a_fhir_retry_creates_nothing_twice(tmp_path):
    (tmp_path / "token").write_text("secret\r\n")
    with (
        contextlib.closing(FhirServer()) as server,
        sending(fhir(server.port, token={"file": str(tmp_path / "token")})) as send,
    ):
        send.last = None
        for server.status, expected in (
            (503, "deferred"),
            (401, "deferred"),
            (302, "deferred"),
            (-200, "deferred"),
            (422, "refused"),
            (200, "delivered"),
        ):
            assert send(send.last) == expected
    assert sorted(address.split("/")[0] for address in server.resources) == [
        "DiagnosticReport",
        "Observation",
        "Observation",
    ]
    assert server.authorization == "Bearer secret"


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the test servers' side of a failed handshake
@pytest.mark.parametrize("kind", ["dicom", "hl7", "fhir"])
def test_tls_out_is_verified(certificates, kind):
    server = {"dicom": lambda: Pacs(tls=certificates.server), "hl7": Ris, "fhir": FhirServer}[kind]()
    if kind != "dicom":
        accept = server.get_request
        server.get_request = lambda: (certificates.server.wrap_socket(accept()[0], server_side=True), None)
        server.RequestHandlerClass.log_message = lambda *_: None
    settings = {"dicom": dicom, "hl7": mllp, "fhir": lambda port: fhir(port, "https")}[kind](server.port) | {
        "timeout_s": 5
    }
    good = certificates.ours | {"ca": certificates.ca}
    by_name = json.loads(json.dumps(settings).replace("127.0.0.1", "localhost"))
    with contextlib.closing(server):
        for where, tls, expected in (
            (settings, certificates.ours, "deferred"),
            (settings, {"ca": certificates.ca}, "deferred"),
            (by_name, good, "deferred"),
            (settings, good, "delivered"),
        ):
            with sending(where | {"tls": tls}) as send:
                assert send() == expected


@contextlib.contextmanager
def dispatching(bench):
    (destination,) = bench.config.destinations
    worker = dispatcher.Dispatcher(destination, bench.messenger.destination_ids["ris"], "CXRAI", bench.leases)
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        yield lambda: deliveries.queues(bench.database, ["ris"])[0]
    finally:
        worker.stop()
        thread.join()


def refuse_while(ris, refuses):
    ris.answer = lambda connection, number: connection.sendall(
        ack(number, b"AR" if refuses(ris.arrivals[-1].payload) else b"AA")
    )


def test_a_refused_message_is_shown_and_tried_until_it_is_taken(bench, ris, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_BACK_OFF", 0.01)
    bench.config = configuration(destinations=[mllp(ris.port)])
    bench.result(header(patient_id="LATE"), FLAGGED)
    bench.result(header(), FLAGGED)
    refuse_while(ris, lambda message: b"LATE" in message)
    with dispatching(bench) as queue:
        until(lambda: len(ris.arrivals) > 12)
        assert (queue().pending, queue().refused, queue().failed) == (1, 1, 0)
        assert queue().last_error == "the receiver answered AR"
        bench.database.change(schema.outbox.update().values(refused_since=schema.outbox.c.refused_since - 8 * 86400))
        until(lambda: queue().failed)
        refuse_while(ris, lambda _: False)
        deliveries.retry(bench.database)
        until(lambda: not queue().pending)
        assert (queue().failed, queue().last_error) == (0, None)
    assert len({arrival.payload for arrival in ris.arrivals}) == 2


def test_refusals_are_retried_within_a_minute_for_an_hour_and_then_for_days():
    assert all(dispatcher.delay_after_refusal(500, seconds) <= 60 for seconds in range(0, 3601, 60))
    assert 60 < dispatcher.delay_after_refusal(500, 6 * 86400) <= 3600


def test_messages_that_get_no_answer_hold_up_no_flag(bench, ris, monkeypatch):
    monkeypatch.setattr(dispatcher, "PATIENCE", 0.05)
    bench.config = configuration(destinations=[mllp(ris.port, timeout_s=60)])
    unanswered = []

    def answer(connection, number):
        if any(number in arrival.payload and b"MUTE" in arrival.payload for arrival in ris.arrivals):
            unanswered.append(connection)
        else:
            connection.sendall(ack(number))

    ris.answer = answer
    for number in range(3):
        bench.result(header(patient_id=f"MUTE{number}"), FLAGGED)
    with dispatching(bench) as queue:
        until(lambda: len(unanswered) == 3)
        bench.result(header(), FLAGGED)
        until(lambda: queue().last_delivered_at)
        assert queue().last_error is None  # None of the three has timed out.
        ris.answer = lambda connection, number: connection.sendall(ack(number))
        for connection in unanswered:
            connection.shutdown(socket.SHUT_RDWR)


def test_a_refused_withdrawal_does_not_strand_the_right_patients_flag(bench, ris, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_BACK_OFF", 0.05)
    bench.config = configuration(destinations=[mllp(ris.port)])
    wrong = bench.result(header(patient_id="WRONG"), FLAGGED)
    bench.deliver_all()
    bench.result(dataclasses.replace(wrong.header, patient_id="RIGHT"), FLAGGED)
    refuse_while(ris, lambda message: b"WRONG" in message)
    with dispatching(bench) as queue:
        until(lambda: any(b"RIGHT" in arrival.payload for arrival in ris.arrivals) and queue().pending == 1)
        refuse_while(ris, lambda _: False)
        until(lambda: not queue().pending)
    assert b"RIGHT" in ris.arrivals[-1].payload  # It is the last word on the accession number that both share.


def test_a_flag_for_a_ris_that_is_down_is_cancelled_by_its_correction(bench):
    port = free_port()
    bench.config = configuration(destinations=[mllp(port)])
    wrong = bench.result(header(patient_id="WRONG"), FLAGGED)
    with dispatching(bench) as queue:
        until(lambda: queue().last_error)
    bench.result(dataclasses.replace(wrong.header, patient_id="RIGHT"), FLAGGED)
    with contextlib.closing(Ris(port)) as ris, dispatching(bench) as queue:
        until(lambda: not queue().pending)
    assert [b"RIGHT" in arrival.payload for arrival in ris.arrivals] == [True]
