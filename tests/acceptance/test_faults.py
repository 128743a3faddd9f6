"""Trouble on the way in, and inside. Nothing acknowledged is lost, and nothing fails unseen."""

import contextlib
import itertools
import os
import resource
import shutil
import signal
import socket
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from pydicom import uid
from pynetdicom import AE, build_context, evt

from cxr_daemon.demo import samples
from cxr_daemon.imaging import load_picture
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.inference import DEFAULT_BUNDLE
from cxr_daemon.protocols import pynetdicom_patches
from tests.support import pdus
from tests.support.images import changed, image, saved
from tests.support.needs import run
from tests.support.site import dicom, mllp, orus
from tests.support.waiting import until

CR = uid.ComputedRadiographyImageStorage


def associate(site, *contexts, caller="PACS", called="CXRAI"):
    proposed = list(contexts) or [build_context(CR, uid.ExplicitVRLittleEndian)]
    handlers = [(evt.EVT_CONN_OPEN, lambda event: pynetdicom_patches.patch(event.assoc, 30))]
    return AE(caller).associate("127.0.0.1", site.port, proposed, called, evt_handlers=handlers)


def store_bytes(site, data_set, command=None, **request):
    """The PDU that answers a C-STORE of these bytes."""
    with socket.create_connection(("127.0.0.1", site.port)) as connection:
        connection.sendall(pdus.association_request(**request))
        pdus.read_pdu(connection)
        connection.sendall(command or pdus.store_command())
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(data_set), 1 << 19):
                piece = data_set[start : start + (1 << 19)]
                connection.sendall(pdus.fragment(piece, is_last=start + len(piece) == len(data_set)))
        return pdus.read_pdu(connection)


def spooled(site):
    return list(site.config.data_dir.rglob("*.dcm"))


def test_who_gets_in(new_site):
    site = new_site(
        listener={"caller_addresses": {"ROOM1": ["192.0.2.0/24"], "PACS": ["127.0.0.1"]}},
        limits={"max_associations": 2},
    ).start()
    for options, reason in (({"caller": "STRANGER"}, 3), ({"caller": "ROOM1"}, 3), ({"called": "OTHER"}, 7)):
        assert associate(site, **options).acceptor.primitive.diagnostic == reason
    with contextlib.ExitStack() as stack:
        for _ in range(150):  # health checks that say nothing, or next to nothing
            stack.enter_context(socket.create_connection(("127.0.0.1", site.port))).send(b"\1" * (_ % 2))
        held = [associate(site) for _ in range(2)]
        assert all(association.is_established for association in held)
        assert associate(site).acceptor.primitive.result == 2
        held[0].release()
        until(lambda: site.send(image()) == 0)
        held[1].release()
    assert len(site.events("association_refused")) >= 4

    store_bytes(site, b"", pdus.fragment(b"rubbish!", is_command=True), caller=b"PACS".ljust(16, b"\0"))
    store_bytes(site, b"", syntax=b"1.2.840.113619.5.2")
    for cause in ("a message is malformed", "unsupported transfer syntaxes: 1.2.840.113619.5.2"):
        until(lambda cause=cause: any(cause in each["reason"] for each in site.events("association_refused")))
    assert all(line.startswith("{") for line in site.log.read_text().splitlines())


def test_negotiation_and_idle_associations(new_site):
    site = new_site(listener={"idle_timeout_s": 1}).start()
    offers = [[uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1], [uid.JPEGBaseline8Bit], [uid.MPEG2MPML]]
    association = associate(
        site,
        *(build_context(CR, offer) for offer in offers),
        build_context(uid.VideoEndoscopicImageStorage, uid.MPEG2MPML),
    )
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == [
        uid.JPEGLosslessSV1,
        uid.JPEGBaseline8Bit,
        uid.MPEG2MPML,
    ]
    until(lambda: association.is_released)
    assert site.send(image(SOPClassUID="1.3.12.2.1107.5.9.1")) == 0
    long_report = image(
        SOPClassUID=uid.BasicTextSRStorage, PixelData=None, ContentSequence=[image() for _ in range(12)]
    )
    long_report["ContentSequence"].is_undefined_length = True
    assert site.send(long_report) == 0
    assert site.sql("SELECT outcome FROM images") == [("ignored",)] * 2
    assert not spooled(site)


def test_an_association_cut_mid_image_leaves_nothing(new_site):
    site = new_site().start()
    association = associate(site)
    connection, send, sent = association.dul.socket, association.dul.socket.send, itertools.count()

    def cut_after_one_part(data):
        if next(sent) < 2:  # the command, and the first part of the image
            return send(data)
        until(lambda: spooled(site))
        return connection.socket.shutdown(socket.SHUT_RDWR)

    connection.send = cut_after_one_part
    assert not association.send_c_store(image(np.zeros((900, 900), np.uint16)))
    until(lambda: site.events("image_cut_short"))
    assert (spooled(site), site.sql("SELECT id FROM images")) == ([], [])
    with socket.create_connection(("127.0.0.1", site.port)) as liar:
        liar.sendall(struct.pack(">BBL", 1, 0, 2**32 - 1))
        assert liar.recv(1) == b""
    assert site.send(image()) == 0


def test_a_full_disk_and_a_locked_database_get_a700(new_site, ris):
    site, chest = new_site(destinations=[mllp(ris.port)], limits={"min_free_disk_mb": 2**40}).start(), image()
    status = samples.store(chest, site.port, "PACS")
    assert (status.Status, "disk" in status.ErrorComment) == (0xA700, True)
    site.configure(limits={})
    site.reload()
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (300_000, -1))  # writes now fail part-way
    assert site.send(chest) == 0xA700
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    with contextlib.closing(sqlite3.connect(site.config.data_dir / "cxr-daemon.sqlite")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        assert site.send(chest) == 0xA700
    assert not spooled(site)
    assert site.send(chest) == 0
    site.settled()
    assert [message["OBX3.F5"] for message in orus(ris)] == ["flagged"]
    assert len(site.events("image_refused")) == 3


def test_limits_refuse_under_a_cap_on_memory(new_site, ris, tmp_path):
    site = new_site(destinations=[mllp(ris.port)], limits={"max_object_mb": 8}).start()
    daemon = psutil.Process(site.process.pid)
    assert site.send(image()) == 0
    site.settled()
    for process in (daemon, *daemon.children()):
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + (150 << 20),) * 2)
    spent = sum(daemon.cpu_times()[:2])
    sequence = (
        struct.pack("<HH2s2xI", 8, 0x1140, b"SQ", 0xFFFFFFFF) + struct.pack("<HHI", 0xFFFE, 0xE000, 0) * 1_250_000
    )
    assert b"the header is over the limit of 20000 elements" in store_bytes(site, sequence)
    assert sum(daemon.cpu_times()[:2]) - spent < 10
    huge = image(np.zeros((10_000, 10_000), np.uint16))
    status = samples.store(huge, site.port, "PACS")
    assert (status.Status, status.ErrorComment) == (0xC001, "the object is over the limit of 8 MB")
    assert site.send(changed(huge, SOPClassUID=uid.CTImageStorage)) == 0
    huge.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert site.send(huge) == site.send(image()) == 0
    site.settled()
    assert sorted(message["OBX3.F5"] for message in orus(ris)) == ["flagged", "flagged", "not_analysed"]
    assert any("over the limit of 50000000 pixels" in message["OBX2.F5"] for message in orus(ris))


def test_twenty_senders_at_once_then_a_drain(new_site, pacs, ris):
    site, chests = new_site(destinations=[dicom(pacs.port), mllp(ris.port)]).start(), [image() for _ in range(40)]
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(site.send, chests)) == [0] * 40
    idle = associate(site)
    assert site.stop() == 0
    until(lambda: not idle.is_established)
    if site.sql("SELECT 1 FROM jobs UNION SELECT 1 FROM outbox WHERE state = 'pending'"):
        site.start().settled()
    assert (len(pacs.arrivals), len({message["PID.F3"] for message in orus(ris)})) == (40, 40)


def decoders_of(pid):
    return [child for child in psutil.Process(pid).children() if "decoder_process" in " ".join(child.cmdline())]


def crash_what_waits_for_a_pipe():
    for decoder in decoders_of(os.getpid()):
        with contextlib.suppress(OSError, psutil.Error):
            if Path(f"/proc/{decoder.pid}/wchan").read_text() in ("wait_for_partner", "fifo_open"):
                decoder.send_signal(signal.SIGSEGV)


def test_a_decoder_that_hangs_or_crashes_costs_one_image(tmp_path):
    good, stuck = saved(image(), tmp_path / "good.dcm"), tmp_path / "stuck"
    os.mkfifo(stuck)  # opening it never returns
    with contextlib.closing(DecoderPool(2, timeout=1)) as pool, ThreadPoolExecutor(1) as thread:
        hung = thread.submit(pool.load, stuck)
        assert (pool.load(good) == load_picture(good)).all()
        assert hung.exception().code == "decoder_timeout"
        pool.timeout = 60
        crashed = thread.submit(pool.load, stuck)
        until(lambda: crash_what_waits_for_a_pipe() or crashed.done())
        assert crashed.exception().code == "decoder_crash"
        assert pool.load(good).size


def test_the_daemon_outlives_its_decoders_and_gives_up_a_poison_image(new_site, ris):
    site = new_site(destinations=[mllp(ris.port)]).start()
    for decoder in decoders_of(site.process.pid):
        decoder.send_signal(signal.SIGSEGV)
    assert site.send(image()) == 0
    site.settled()
    site.stop()
    site.configure(roles=["listen"])
    assert site.start().send(image()) == 0
    site.stop()
    site.sql("UPDATE jobs SET attempts = 5, claim = 'a dead worker', available_at = available_at + 1e6")
    site.configure(roles=["analyse", "deliver"])
    site.start().settled()
    first, second = (message["OBX2.F5"] for message in orus(ris))
    assert first.startswith("FLAGGED")
    assert second.startswith("NOT ANALYSED: analysis broke off 5 times")


def test_start_up_stops_with_one_message(new_site, tmp_path):
    shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    next((tmp_path / "bundle").glob("*.onnx")).write_bytes(b"damaged")
    running = new_site().start()
    cases = {
        "nearest here is 'shadow'": {"shaddow": True},
        "Address already in use": {"listener": {"port": running.port}},
        "cannot serve the web": {"web": {"port": running.port}},
        "SHA-256": {"model": {"bundle": tmp_path / "bundle"}},
        "another cxr-daemon": {"data_dir": running.config.data_dir},
        "cannot make the folder": {"data_dir": running.path / "data"},
        "cuda": {"model": {"device": "cuda"}},
    }
    for message, settings in cases.items():
        done = new_site(**settings).cli(
            "serve", check=False, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, timeout=100
        )
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert message in done.stderr


def test_tls_in_with_client_certificates(new_site, certificates, tmp_path):
    site = new_site(listener={"tls": certificates.ours | {"client_ca": certificates.ca}}).start()
    command = ["-aet", "PACS", "-aec", "CXRAI", "127.0.0.1", site.port, saved(image(), tmp_path / "chest.dcm")]
    with socket.create_connection(("127.0.0.1", site.port)) as stalled:
        stalled.send(b"\x16")
        run(
            "storescu",
            "+tls",
            certificates.ours["key"],
            certificates.ours["certificate"],
            "+cf",
            certificates.ca,
            *command,
        )
    assert run("storescu", "+tla", "+cf", certificates.ca, *command, check=False).returncode
    assert run("storescu", *command, check=False).returncode
    assert len(site.events("image_received")) == 1
