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


def acknowledgement(answer: bytes) -> tuple[str, str, str]:
    """MSA-1, MSA-2 and the numeric error code, if any. Free text stays out: receivers quote patients in it."""
    text = answer.decode("latin-1").strip()
    fields = {line[:3]: [*line.split(line[3]), *[""] * 6] for line in re.split(r"[\r\n]+", text) if len(line) > 3}
    msa, err = fields.get("MSA", [""] * 7), fields.get("ERR", [""] * 7)
    code = re.match(r"\d{3}\b", err[3] or msa[6])
    return msa[1].strip().upper(), msa[2].strip(), code[0] if code else ""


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
        if code not in ("AA", "CA"):
            shown = code if code in ("AE", "AR", "CE", "CR") else "an unknown code"
            raise DeliveryRefused(f"the receiver answered {shown}" + (f" with error code {error}" if error else ""))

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
                if answered == message.id or (not answered and code in ("AE", "AR", "CE", "CR")):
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
        return self._tls.wrap_socket(connection, server_hostname=destination.host) if self._tls else connection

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
