"""What each patch to pynetdicom gains, at a receiver that only writes to a file, and what looking ahead gains."""

import contextlib
import functools
import socket
import sys
import tempfile
import threading
import time
from statistics import median
from unittest import mock

from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.transport import RequestHandler

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.protocols import associations
from cxr_daemon.protocols import pynetdicom_patches as patching
from tests.support.images import image
from tests.support.needs import program
from tests.support.pdus import association_request
from tests.support.servers import running

ROUNDS = 31


class _File(patching.DataSetSink):
    def __init__(self, _meta):
        super().__init__()
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - `_store` closes it
        self.write = self.file.write


def _store(event):
    data = event.request.DataSet
    if not isinstance(data, _File):
        data = _File(None)
        data.write(event.request.DataSet.getbuffer())
    data.file.close()
    return 0


def _variants():
    """Each variant's name, and the attributes of the module that it replaces."""
    variants = {"all patches": {"MAX_PDU": patching.MAX_PDU}, "stock": {"patch": lambda *_, **__: None}}
    variants["stock"]["_negotiated"] = patching._negotiated.__wrapped__
    for patch in patching.SPEED_PATCHES:
        variants[f"without {patch.__name__}"] = {"SPEED_PATCHES": [p for p in patching.SPEED_PATCHES if p != patch]}
    caches = ("decode_association_pdu", "_negotiated")
    variants["without the caches"] = {name: getattr(patching, name).__wrapped__ for name in caches}
    return variants


def _milliseconds(action):
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def _idle_share(port):
    """Percent of a core for ten open associations."""
    with contextlib.ExitStack() as stack:
        for _ in range(10):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(association_request())
            connection.recv(4096)
        start = time.process_time()
        time.sleep(1)
        return 100 * (time.process_time() - start)


def patches(rig):
    entity = associations.application_entity("CXRAI", 30)
    entity.maximum_associations, entity.supported_contexts = 100, AllStoragePresentationContexts
    handlers = [(evt.EVT_CONN_OPEN, lambda e: patching.patch(e.assoc, 30, open_sink=_File)), (evt.EVT_C_STORE, _store)]
    server = patching.Server.listening(entity, ("127.0.0.1", 0), RequestHandler.handle)
    for event, handler in handlers:
        server.bind(event, handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    port, found = server.server_address[1], {name: {} for name in _variants()}
    for title, encoding, count in (("receive 15 MB, ms", "uncompressed", 1), ("receive 20 of 0.6 MB, ms", "small", 20)):
        _compare(found, title, functools.partial(rig.send, port, encoding, rig.files(encoding, count)))
    with running([program("storescp"), "--ignore", other := free_port()], other, env={"TCP_NODELAY": "1"}):
        _compare(found, "send a small object, ms", functools.partial(_send, other, image(PixelData=None)))
    for name, attributes in _variants().items():
        with mock.patch.multiple(patching, **attributes):
            found[name]["ten idle associations, % of a core"] = _idle_share(port)
    server.shutdown()
    return found


def _compare(found, title, action):
    """The variants take turns, so that other load falls on all alike."""
    times = {name: [] for name in found}
    for _ in range(ROUNDS):
        for name, attributes in _variants().items():
            with mock.patch.multiple(patching, **attributes):
                times[name].append(_milliseconds(action))
    for name in found:
        found[name][title] = median(times[name])


def _send(port, dataset):
    entity, peer = associations.application_entity("CXRAI", 30), associations.Peer("127.0.0.1", port, "PACS")
    association = associations.associate(entity, peer, [build_context(dataset.SOPClassUID)])
    association.send_c_store(dataset)
    association.release()


def look_ahead(rig):
    """What it gains to begin decoding while the file is synced."""
    without = "from cxr_daemon.imaging.decoders import DecoderPool; DecoderPool.begin = lambda *_: None"
    found = {}
    with rig.daemon() as usual, rig.daemon(start=False) as other:
        other.start(command=[sys.executable, "-c", f"{without}; from cxr_daemon.cli import main; main()"])
        for encoding in ("uncompressed", "JPEG lossless"):
            pairs = [[rig.latencies(each.port, encoding, 1)[0] for each in (usual, other)] for _ in range(ROUNDS)]
            found[f"{encoding}, ms with and without"] = [median(times) for times in zip(*pairs, strict=True)]
    return found
