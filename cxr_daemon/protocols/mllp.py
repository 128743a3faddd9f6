"""The Minimal Lower Layer Protocol, which frames HL7 messages on a TCP connection."""

import socket
import time
from dataclasses import dataclass

from cxr_daemon.protocols.tcp import acknowledge_at_once

START, END = b"\x0b", b"\x1c\r"


@dataclass(frozen=True)
class Frame:
    content: bytes
    is_cut: bool
    """Whether it was over the reader's limit. The content is then only its beginning."""


def frame(payload: bytes) -> bytes:
    return START + payload + END


class FrameReader:
    """Reads whole frames, however their bytes are split, and holds little more than `limit` bytes."""

    def __init__(self, connection: socket.socket, limit: int) -> None:
        self._connection = connection
        self._limit = limit
        self._buffer = bytearray()

    def wait(self) -> bool:
        """Wait, for as long as it takes, until a frame begins. Returns False if the peer closes first."""
        while not self._buffer.strip():
            self._buffer.clear()
            if not self._receive(None):
                return False
        return True

    def read(self, deadline: float) -> Frame | None:
        """Return the next frame, or None if the peer closes first. The deadline is by `time.monotonic`."""
        searched, is_cut = 0, False
        while (end := self._buffer.find(END, searched)) < 0:
            del self._buffer[: max(self._buffer.find(START), 0)]  # Some senders end each frame with a line feed.
            if len(self._buffer) > self._limit + len(START) + 1:
                del self._buffer[self._limit + len(START) : -1]
                is_cut = True
            searched = max(len(self._buffer) - 1, 0)
            if time.monotonic() > deadline:
                raise TimeoutError
            if not self._receive(max(deadline - time.monotonic(), 0.001)):
                return None
        content = bytes(self._buffer[:end].rpartition(START)[2])
        del self._buffer[: end + len(END)]
        return Frame(content, is_cut or len(content) > self._limit)

    def _receive(self, timeout: float | None) -> bool:
        self._connection.settimeout(timeout)
        if self._buffer:
            acknowledge_at_once(self._connection)
        chunk = self._connection.recv(65536)
        self._buffer += chunk
        return bool(chunk)
