"""Takes a `multipart/related` body apart as it arrives, for WADO-RS and STOW-RS."""

from collections.abc import Callable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

_DICOM = b"application/dicom"


class MalformedBody(ValueError):
    """The body is not what its content type says, or it ends too early."""

    def __init__(self, reason: str, http_status: int = 400) -> None:
        super().__init__(reason)
        self.http_status = http_status


class PartReader:
    """Calls `begin` for each part, `write` with each piece of its content, and then `end`."""

    def __init__(
        self,
        content_type: str,
        begin: Callable[[], object],
        write: Callable[[memoryview], object],
        end: Callable[[], object],
    ) -> None:
        kind, options = parse_options_header(content_type)
        if kind.lower() != b"multipart/related" or not options.get(b"boundary"):
            raise MalformedBody("the content type is not multipart/related with a boundary", 415)
        if options.get(b"type", _DICOM).lower().partition(b";")[0].strip() != _DICOM:
            raise MalformedBody("the parts are not of the type application/dicom", 415)
        self._is_whole = False

        def on_data(data: bytes, start: int, stop: int) -> None:
            write(memoryview(data)[start:stop])

        callbacks = {"on_part_begin": begin, "on_part_data": on_data, "on_part_end": end, "on_end": self._on_end}
        try:
            self._parser = MultipartParser(options[b"boundary"], callbacks)  # type: ignore[arg-type]
        except FormParserError as error:
            raise MalformedBody("the boundary is not valid") from error

    def feed(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise MalformedBody("the multipart body is malformed") from error

    def finish(self) -> None:
        if not self._is_whole:
            raise MalformedBody("the multipart body ends before its last boundary")

    def _on_end(self) -> None:
        self._is_whole = True
