"""What the patches promise, against DCMTK and against peers that are written byte by byte."""

import contextlib
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import build_context, evt
from pynetdicom.dsutils import encode
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as Find

from cxr_daemon.demo.receivers import HOST, free_port
from cxr_daemon.protocols import pynetdicom_patches
from cxr_daemon.protocols.association_pdus import normalised
from cxr_daemon.protocols.associations import Peer, application_entity, associate
from tests.support import pdus
from tests.support.images import chest_pixels, image, saved
from tests.support.needs import program, run
from tests.support.pdus import USUAL_USER, association_request, fragment, item, read_pdu, store_command
from tests.support.servers import running
from tests.support.waiting import until

ACCEPT, DATA, ABORT = b"\2", b"\4", b"\7"


class Receiver:
    """A patched acceptor for CR images and C-FIND."""

    def __init__(self, timeout=30):
        self.faults, self.stored, self.callers = [], [], []
        self.entity = application_entity("CXRAI", timeout)
        self.entity.maximum_associations = 1000
        for sop_class in (uid.ComputedRadiographyImageStorage, Find):
            self.entity.add_supported_context(sop_class, uid.ExplicitVRLittleEndian)
        handlers = [
            (evt.EVT_CONN_OPEN, self._patch),
            (evt.EVT_REQUESTED, lambda event: self.callers.append(event.assoc.requestor.primitive.calling_ae_title)),
            (evt.EVT_C_STORE, lambda event: self.stored.append(event.request.DataSet) or 0),
            (evt.EVT_C_FIND, lambda event: [(0xFF00, event.identifier)] * 3),
        ]
        self.port = self.entity.start_server((HOST, 0), block=False, evt_handlers=handlers).server_address[1]

    def _patch(self, event):
        event.assoc.acse_timeout = 2
        sink = lambda _: pynetdicom_patches.DataSetSink()  # noqa: E731
        pynetdicom_patches.patch(event.assoc, self.entity.network_timeout, self.faults.append, sink)

    def close(self):
        self.entity.shutdown()


@pytest.fixture(scope="module")
def receiver():
    with contextlib.closing(Receiver()) as server:
        yield server


@pytest.fixture(scope="module")
def storescp():
    with running([program("storescp"), "--ignore", "--fork", port := free_port()], port):
        yield port


@contextlib.contextmanager
def connected(port, request):
    with socket.create_connection((HOST, port), timeout=30) as connection:
        connection.sendall(request)
        yield connection, read_pdu(connection)[:1]


LOOSE = {
    "titles padded with NUL": {"called": b"CXRAI".ljust(16, b"\0"), "caller": b"PACS".ljust(16, b"\0")},
    "rubbish after a NUL": {"caller": b"PACS\0\xcc\xcc\xfe"},
    "long version name": {"user": USUAL_USER + item(0x55, b"A VERSION NAME OF 28 LETTERS")},
    "version name ends in NUL": {"user": USUAL_USER + item(0x55, b"V1.0\0\0")},
    "version name in Latin-1": {"user": USUAL_USER + item(0x55, b"R\xd6NTGEN\\1")},
    "unknown user item": {"user": USUAL_USER + item(0x7A, b"xyz")},
    "unknown item": {"more": item(0x7B, b"xyz")},
    "no implementation class": {"user": item(0x51, struct.pack(">I", 16384))},
    "no maximum length": {"user": item(0x52, b"1.2.3")},
    "padded UIDs": {"sop_class": pdus.CR + b"\0\0\0", "syntax": pdus.EXPLICIT + b" "},
    "more protocol versions": {"version": 3},
}


@pytest.mark.parametrize("case", LOOSE)
def test_a_request_that_dcmtk_accepts_is_accepted(receiver, storescp, case):
    request = association_request(**LOOSE[case])
    with connected(storescp, request) as (_, answer):
        assert answer == ACCEPT
    with connected(receiver.port, request) as (connection, answer):
        assert (answer, receiver.callers[-1]) == (ACCEPT, "PACS")
        connection.sendall(store_command() + fragment(b"data"))
        assert read_pdu(connection)[:1] == DATA


@pytest.mark.parametrize("case", [case for case in LOOSE if "user" in LOOSE[case]])
def test_a_loose_answer_is_accepted(case):
    def answer(server):
        with server.accept()[0] as connection:
            read_pdu(connection)
            connection.sendall(pdus.association_accept([1], b"PACS".ljust(32, b"\0"), LOOSE[case]["user"]))
            read_pdu(connection)
            connection.sendall(pdus.pdu(6, bytes(4)))

    with socket.create_server((HOST, 0)) as server, ThreadPoolExecutor(1) as thread:
        thread.submit(answer, server)
        peer = Peer(HOST, server.getsockname()[1], "PACS")
        association = associate(application_entity("CXRAI", 30), peer, [build_context(pdus.CR.decode())])
        assert association.is_established
        association.release()


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"", "not DICOM"),
        (association_request(version=2), b"", "version 1"),
        (association_request(context_id=2), b"", "odd ID"),
        (association_request(user=b"\x51\0\xff\xff"), b"", "longer than what holds it"),
        (struct.pack(">BxI", 1, 2**32 - 1), b"", "over the limit"),
        (association_request(), fragment(b"data"), "without a command"),
        (association_request(), fragment(b"rubbish!", is_command=True), "malformed"),
        (association_request(), pdus.pdu(4, struct.pack(">IB", 1, 1)), "malformed"),
        (association_request(), fragment(bytes(40000), True, False) * 3, "longer than 64 KiB"),
        (association_request(), association_request(), "out of turn"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_abort_has_its_cause(receiver, first, then, cause):
    receiver.faults.clear()
    with connected(receiver.port, first) as (connection, answer):
        if then:
            connection.sendall(then)
            answer = read_pdu(connection)[:1]
        assert answer in (ABORT, b"")
    assert cause in until(lambda: receiver.faults)[0]


@settings(max_examples=300)
@given(damage=st.lists(st.tuples(st.integers(6, 180), st.integers(0, 255)), max_size=5), length=st.integers(6, 400))
def test_a_damaged_request_is_normalised_for_good_or_refused(damage, length):
    request = bytearray(association_request())
    for position, value in damage:
        request[position % len(request) or 6] = value
    with contextlib.suppress(ValueError):
        once = normalised(bytes(request[:length]))
        assert normalised(once) == once


@pytest.mark.parametrize("pdu_size", [4096, 131072])
def test_a_data_set_reaches_its_sink_whole(receiver, tmp_path, pdu_size):
    dataset = image(chest_pixels(900, 900))
    run("storescu", "--max-send-pdu", pdu_size, HOST, receiver.port, saved(dataset, tmp_path / "chest.dcm"))
    assert isinstance(receiver.stored[-1], pynetdicom_patches.DataSetSink)
    assert receiver.stored[-1].getvalue() == encode(dataset, False, True)


def test_messages_other_than_c_store_keep_their_data_sets(receiver):
    query = Dataset()
    query.QueryRetrieveLevel, query.AccessionNumber = "STUDY", "A1"
    peer, context = Peer(HOST, receiver.port, "CXRAI"), build_context(Find, uid.ExplicitVRLittleEndian)
    association = associate(application_entity("PACS", 30), peer, [context], open_sink=pytest.fail)
    answers = [answer for _, answer in association.send_c_find(query, Find)]
    association.release()
    assert answers == [query, query, query, None]


def test_a_slow_and_steady_sender_is_not_idle():
    """One PDU takes three times the time-out to arrive."""
    with contextlib.closing(Receiver(timeout=0.6)) as slow, connected(slow.port, association_request()) as (peer, _):
        peer.sendall(store_command())
        data, pace = fragment(bytes(90_000)), threading.Event()
        for start in range(0, len(data), 1000):
            peer.sendall(data[start : start + 1000])
            pace.wait(0.02)
        assert read_pdu(peer)[:1] == DATA
        assert len(slow.stored[0].getvalue()) == 90_000
