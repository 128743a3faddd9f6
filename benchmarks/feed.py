"""The inbound HL7 port, against python-hl7's server with one synced insert for each message.

Run as a module, this file is that server.
"""

import asyncio
import contextlib
import itertools
import socket
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import hl7.mllp

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.protocols.mllp import FrameReader, frame
from tests.support import feed
from tests.support.needs import ROOT
from tests.support.servers import running

MESSAGES = 400
ROUNDS = 5

_numbers = itertools.count()


def _new_order():
    number = next(_numbers)
    return feed.order(f"P{number}", f"A{number}")


def _other_patient():
    return feed.message("ADT^A08", feed.pid(f"X{next(_numbers)}"))


def _send(port, messages):
    """Send messages over one connection, each after the answer to the one before it."""
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        reader = FrameReader(connection, limit=4096)
        for message in messages:
            connection.sendall(message)
            assert b"MSA|AA" in reader.read(time.monotonic() + 30).content


def _rate(port, make, connections):
    shares = [[frame(make().encode()) for _ in range(MESSAGES // connections)] for _ in range(connections)]
    start = time.monotonic()
    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(_send, itertools.repeat(port), shares))
    return MESSAGES / (time.monotonic() - start)


def inbound_hl7(rig):
    ours, theirs, found = free_port(), free_port(), {}
    with (
        rig.daemon(hl7_listener={"port": ours}),
        rig.scratch() as folder,
        running([sys.executable, "-m", "benchmarks.feed", theirs, folder / "messages.sqlite"], theirs, cwd=ROOT),
    ):
        for name, make, connections in (
            ("orders, 1 connection", _new_order, 1),
            ("orders, 8 connections", _new_order, 8),
            ("messages of no concern, 1 connection", _other_patient, 1),
        ):
            rounds = [[_rate(port, make, connections) for port in (ours, theirs)] for _ in range(ROUNDS)]
            daemon, plain = map(median, zip(*rounds, strict=True))
            found[name] = {"daemon, a second": daemon, "python-hl7, a second": plain, "ratio": daemon / plain}
    return found


async def _plain_server(port, path):
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE messages (patient, text)")

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                message = await reader.readmessage()
                database.execute("INSERT INTO messages VALUES (?, ?)", (message["PID.F3"], str(message)))
                writer.writemessage(message.create_ack())
                await writer.drain()

    server = await hl7.mllp.start_hl7_server(serve, "127.0.0.1", port, encoding="utf-8")
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_plain_server(int(sys.argv[1]), sys.argv[2]))
