"""A pool of decoder processes, so that a codec that crashes or hangs costs one image and nothing else."""

import contextlib
import os
import queue
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import Pipe
from pathlib import Path

from cxr_daemon.domain.pictures import MAX_PIXELS, DecodedImage
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import CxrError, UnusableImage
from cxr_daemon.imaging import SIDE

START_TIMEOUT = 60


class _Decoder:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cxr_daemon.imaging.decoder_process", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent, which drains first
            )
        self._ready = False

    def wait_until_ready(self) -> None:
        try:
            self._ready = self._ready or self._answer(START_TIMEOUT) == "ready"
        except (EOFError, OSError) as error:
            raise CxrError(f"a decoder process did not start (exit status {self._process.poll()})") from error

    def ask(self, request: tuple[object, ...], timeout: float) -> DecodedImage | UnusableImage:
        self.wait_until_ready()
        self._connection.send((*request, timeout))
        return self._answer(timeout)  # type: ignore[return-value]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _answer(self, timeout: float) -> object:
        if not self._connection.poll(timeout):
            raise TimeoutError
        return self._connection.recv()


class DecoderPool:
    """Holds up to `size` processes. `eager` of them start at once, and the rest when they are first needed."""

    def __init__(self, size: int, timeout: float = 20, eager: int = 2) -> None:
        self.max_pixels, self.timeout = MAX_PIXELS, timeout
        self._helper = ThreadPoolExecutor(1)
        self._ahead: tuple[Path, Future[DecodedImage]] | None = None
        self._idle: queue.LifoQueue[_Decoder | None] = queue.LifoQueue()
        for remaining in range(size, 0, -1):
            self._idle.put(_Decoder() if remaining <= eager else None)

    def set_limits(self, max_pixels: int, timeout: float) -> None:
        self.max_pixels, self.timeout = max_pixels, timeout

    def wait_until_ready(self) -> None:
        for decoder in filter(None, self._idle.queue):
            decoder.wait_until_ready()

    def begin(self, path: Path) -> None:
        """Start on a file that `load` is about to be asked for. Only the latest is kept."""
        if self._ahead is None or self._ahead[1].done():
            self._ahead = path, self._helper.submit(self._load, path, SIDE)

    def load(self, path: Path, side: int = SIDE) -> Picture:
        """Render a file, or raise UnusableImage."""
        return self.decode(path, side).picture

    def decode(self, path: Path, side: int = SIDE) -> DecodedImage:
        """Render a file and take its fingerprint, or raise UnusableImage."""
        if (ahead := self._ahead) and (ahead[0], SIDE) == (path, side):
            self._ahead = None
            return ahead[1].result()
        return self._load(path, side)

    def _load(self, path: Path, side: int) -> DecodedImage:
        """A failure gets a second try, as the process may be at fault."""
        for _ in range(2):
            try:
                answer = self._ask((path, side, self.max_pixels))
                break
            except TimeoutError:
                answer = UnusableImage("decoder_timeout", f"decoding took more than {self.timeout:g} s")
            except (EOFError, ConnectionError):
                answer = UnusableImage("decoder_crash", "the pixel data crashes its decoder")
        if isinstance(answer, UnusableImage):
            raise answer
        return answer

    def close(self) -> None:
        self._helper.shutdown(wait=False)
        with contextlib.suppress(queue.Empty):
            while True:
                if decoder := self._idle.get_nowait():
                    decoder.close()

    def _ask(self, request: tuple[object, ...]) -> DecodedImage | UnusableImage:
        decoder = self._idle.get()
        try:
            decoder = decoder or _Decoder()
            return decoder.ask(request, self.timeout)
        except BaseException:
            if decoder:
                decoder.close()
            decoder = None
            raise
        finally:
            self._idle.put(decoder)
