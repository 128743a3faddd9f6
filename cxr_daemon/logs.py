"""Log events: JSON lines for the journal, or readable ones on a terminal. They never hold patient identity."""

import logging
import sys
import threading
import traceback
from pathlib import Path

import structlog


def configure(level: str = "info") -> None:
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: structlog.WriteLogger(sys.stderr),
    )
    # Libraries quote headers, addresses of pages and SQL values. Their failures reach us as errors and events.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    """Log an error that ends a library's thread, which Python would print as a raw traceback."""
    structlog.get_logger().error("thread_failed", **describe(failure.exc_value or failure.exc_type()))


def describe(error: BaseException) -> dict[str, object]:
    """Log fields for an unforeseen error: its type and its stack, without the message, which may quote data."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}
