"""HL7 v2 over MLLP."""

import contextlib
import re
import select
import socket
import time
from collections.abc import Iterator

from cxr_daemon.config.destinations import Hl7Destination
from cxr_daemon.domain.records import Message
from cxr_daemon.errors import DeliveryError, DeliveryRefused, DestinationUnavailable
from cxr_daemon.protocols.mllp import FrameReader, frame

MAX_ANSWER = 1 << 20
REFUSING_CODES = ("AE", "AR", "CE", "CR")


def acknowledgement(answer: bytes) -> tuple[str, str, str]:
    """Return an ACK's MSA-1, MSA-2 and numeric error code. Free text stays out: receivers quote patients in it."""
    text = answer.decode("latin-1").strip()
    fields = {line[:3]: [*line.split(line[3]), *[""] * 6] for line in re.split(r"[\r\n]+", text) if len(line) > 3}
    msa, err = fields.get("MSA", [""] * 7), fields.get("ERR", [""] * 7)
    error_code = ""
    if match := re.match(r"\d{3}\b", err[3] or msa[6]):
        error_code = match[0]
    return msa[1].strip().upper(), msa[2].strip(), error_code


class MllpSender:
    def __init__(self, destination: Hl7Destination) -> None:
        self._destination = destination
        self._tls = destination.tls.context() if destination.tls else None
        self._connection: socket.socket | None = None

    def send(self, message: Message) -> None:
        if self._connection and select.select([self._connection], [], [], 0)[0]:
            self.close()  # the receiver has hung up, or has sent something that answers nothing
        reused = self._connection is not None
        if not reused:
            with self._failing_as(DestinationUnavailable):
                self._connection = self._connect()
        with self._failing_as(DeliveryError):
            try:
                code, error = self._exchange(message)
            except ConnectionError:
                if not reused:
                    raise
                self.close()
                code, error = self._exchange(message)
        if code in ("AA", "CA"):
            return
        if code not in REFUSING_CODES:
            code = "an unknown code"
        if error:
            raise DeliveryRefused(f"the receiver answered {code} with error code {error}")
        raise DeliveryRefused(f"the receiver answered {code}")

    def check(self) -> None:
        with self._failing_as(DestinationUnavailable):
            self._connect().close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _exchange(self, message: Message) -> tuple[str, str]:
        connection = self._connection = self._connection or self._connect()
        connection.settimeout(self._destination.timeout_s)
        connection.sendall(frame(message.payload))
        reader, deadline = FrameReader(connection, MAX_ANSWER), time.monotonic() + self._destination.timeout_s
        strays = 0
        try:
            while answer := reader.read(deadline):
                code, answered, error = acknowledgement(answer.content)
                # A receiver that could not parse the message cannot quote its ID.
                if answered == message.id or (not answered and code in REFUSING_CODES):
                    return code, error
                strays += 1
        except TimeoutError:
            if not strays:
                raise
        if strays:
            raise DeliveryError("the receiver's ACK does not name this message in MSA-2")
        raise ConnectionResetError(0, "the receiver hung up without an ACK")

    def _connect(self) -> socket.socket:
        destination = self._destination
        connection = socket.create_connection((destination.host, destination.port), destination.timeout_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            return self._tls.wrap_socket(connection, server_hostname=destination.host)
        return connection

    @contextlib.contextmanager
    def _failing_as(self, kind: type[DeliveryError]) -> Iterator[None]:
        """Translate an error, and hang up so that a late ACK is never taken for the next message's."""
        destination = self._destination
        try:
            yield
        except (OSError, DeliveryError) as error:
            self.close()
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, TimeoutError):
                cause = f"no answer within {destination.timeout_s:g} s"
            raise kind(f"{destination.host}:{destination.port}: {cause}") from error
