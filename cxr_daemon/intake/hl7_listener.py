"""The inbound HL7 port: who gets in, and the acknowledgement that each message gets."""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable

import structlog

from cxr_daemon import logs, metrics
from cxr_daemon.config.hl7_listener import Hl7Listener
from cxr_daemon.errors import ConfigError, StoreError, UnusableMessage
from cxr_daemon.intake.hl7_news import news_in
from cxr_daemon.protocols import tcp
from cxr_daemon.protocols.hl7_messages import MAX_SEGMENTS, UNDECODABLE, Hl7Message, acknowledgement
from cxr_daemon.protocols.mllp import Frame, FrameReader, frame
from cxr_daemon.workflow import feed
from cxr_daemon.workflow.messenger import Messenger

log = structlog.get_logger()

MESSAGE_TIMEOUT = 60
"""The seconds that a message has to arrive, once it has begun. A connection may be idle for any time."""
HANDSHAKE_TIMEOUT = 10


class Hl7Port:
    """`messenger` returns that of the present configuration, which has an `hl7_listener` section."""

    def __init__(self, settings: Hl7Listener, messenger: Callable[[], Messenger]) -> None:
        self._messenger = messenger
        self._tls: ssl.SSLContext | None = None
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._stopping = False
        try:
            self._server = tcp.listen(settings.host, settings.port)
        except OSError as error:
            raise ConfigError(f"cannot listen for HL7 on {settings.host}:{settings.port}: {error.strerror}") from error

    def use_tls(self, context: ssl.SSLContext | None) -> None:
        self._tls = context

    def run(self) -> None:
        while not self._stopping:
            try:
                connection, (address, *_) = self._server.accept()
            except OSError:
                time.sleep(0.05)  # We are stopping, or short of file descriptors for a moment.
                continue
            if refusal := self._refusal(address):
                _log_refusal(refusal, address)
                connection.close()
                continue
            thread = threading.Thread(target=self._serve, args=(connection, address), name="hl7", daemon=True)
            self._connections[connection] = thread
            thread.start()

    def stop(self, timeout: float) -> None:
        """Take no further message, and let those that are being stored get their answer."""
        self._stopping = True
        connections = self._connections.copy()
        for each in (self._server, *connections):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RD)
        deadline = time.monotonic() + timeout
        for thread in connections.values():
            with contextlib.suppress(RuntimeError):  # It may not have started yet.
                thread.join(max(deadline - time.monotonic(), 0))

    def close(self) -> None:
        self._server.close()

    def _settings(self) -> Hl7Listener:
        settings = self._messenger().config.hl7_listener
        assert settings
        return settings

    def _refusal(self, address: str) -> str | None:
        if not self._settings().allows(address):
            return "the address is not in hl7_listener.allowed_addresses"
        if len(self._connections) >= self._settings().max_connections:
            return "hl7_listener.max_connections is reached"
        return None

    def _serve(self, connection: socket.socket, address: str) -> None:
        try:
            tcp.keep_alive(connection)
            stream = connection.dup()  # The first handle stays fit for `stop`.
            if self._tls:
                stream.settimeout(HANDSHAKE_TIMEOUT)
                stream = self._tls.wrap_socket(stream, server_side=True)
            with stream:
                self._converse(stream, address)
        except ssl.SSLEOFError:
            pass  # It was a health check.
        except ssl.SSLError as error:
            _log_refusal(f"TLS failed: {error.reason}", address)
        except TimeoutError:
            _log_refusal("a message or a TLS handshake was begun and not finished in time", address)
        except OSError:
            pass  # The peer has gone. It sends again what was not acknowledged.
        finally:
            del self._connections[connection]
            connection.close()

    def _converse(self, stream: socket.socket, address: str) -> None:
        reader = FrameReader(stream, self._settings().max_message_mb << 20)
        while reader.wait() and not self._stopping and self._settings().allows(address):
            received = reader.read(time.monotonic() + MESSAGE_TIMEOUT)
            if received is None:
                return
            stream.settimeout(MESSAGE_TIMEOUT)
            stream.sendall(frame(answer(self._messenger(), received)))


def answer(messenger: Messenger, received: Frame) -> bytes:
    """Store what a message says, and return its acknowledgement. That is AA only once all of it is on disk."""
    settings, message = messenger.config.hl7_listener, None
    assert settings
    try:
        message = Hl7Message(received.content, settings.charset)
        result = _store(messenger, settings, message, received.is_cut)
    except UnusableMessage as error:
        code, reason = "AE", str(error)
    except StoreError as error:
        code, reason = "AR", str(error)
    except Exception as error:  # noqa: BLE001 - the sender must learn that the message is not stored
        log.error("hl7_failed", **logs.describe(error))
        code, reason = "AR", "internal error; see the log"
    else:
        metrics.HL7_MESSAGES.labels(result).inc()
        return acknowledgement(message, "AA")
    metrics.HL7_MESSAGES.labels("refused").inc()
    log.warning("hl7_refused", code=code, reason=reason)
    return acknowledgement(message, code, reason)


def _store(messenger: Messenger, settings: Hl7Listener, message: Hl7Message, is_cut: bool) -> str:
    """Apply the news that concern us. A fault in a message that has none is no reason to hold up the feed."""
    news = news_in(message, settings, messenger.config.eligibility.body_parts)
    ours = feed.of_concern(messenger.database, news)
    if not ours:
        return "ignored"
    if is_cut or message.is_cut:
        raise UnusableMessage(
            f"the message is over the limit of {settings.max_message_mb} MB or {MAX_SEGMENTS} segments"
        )
    if UNDECODABLE in repr(ours):
        raise UnusableMessage("the text is not in the character set of MSH-18, or of hl7_listener.charset")
    feed.apply(messenger, ours)
    log.debug("hl7_stored", kind=message.kind)
    return "stored"


def _log_refusal(reason: str, address: str) -> None:
    metrics.REFUSALS.labels("hl7_connection").inc()
    log.warning("hl7_connection_refused", address=address, reason=reason)
