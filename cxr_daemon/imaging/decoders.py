"""A pool of decoder processes, so that a codec that crashes or hangs costs one image and nothing else."""

import contextlib
import os
import queue
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path

from cxr_daemon.domain.pictures import MAX_PIXELS, DecodedImage
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import CxrError, UnusableImage
from cxr_daemon.imaging import SIDE

START_TIMEOUT = 60

_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OPJ_NUM_THREADS": "2",
    # glibc would give each image's memory back at once, and getting it again takes as long as the work itself.
    "MALLOC_MMAP_THRESHOLD_": str(24 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


@dataclass(frozen=True)
class DecodeRequest:
    path: Path
    side: int
    max_pixels: int
    timeout: float


class _DecoderProcess:
    """One child process, which decodes one file at a time."""

    def __init__(self) -> None:
        self._connection, childs_end = Pipe()
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cxr_daemon.imaging.decoder_process", str(childs_end.fileno())],
                pass_fds=[childs_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,  # Ctrl-C is for the parent, which drains first
            )
        self._is_ready = False

    def wait_until_ready(self) -> None:
        if self._is_ready:
            return
        try:
            self._receive(START_TIMEOUT)
        except (EOFError, OSError) as error:
            raise CxrError(f"a decoder process did not start (exit status {self._process.poll()})") from error
        self._is_ready = True

    def decode(self, request: DecodeRequest) -> DecodedImage | UnusableImage:
        """Return the process's answer. A hang raises TimeoutError, and a crash EOFError or ConnectionError."""
        self.wait_until_ready()
        self._connection.send(request)
        return self._receive(request.timeout)  # type: ignore[return-value]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _receive(self, timeout: float) -> object:
        if not self._connection.poll(timeout):
            raise TimeoutError
        return self._connection.recv()


class DecoderPool:
    """Holds up to `size` processes. `eager` of them start at once, and the rest when they are first needed."""

    def __init__(self, size: int, timeout: float = 20, eager: int = 2) -> None:
        self.max_pixels, self.timeout = MAX_PIXELS, timeout
        self._look_ahead_thread = ThreadPoolExecutor(1)
        self._look_ahead: tuple[Path, Future[DecodedImage]] | None = None
        # None stands for a process that has not been started. Those that have lie on top, and are used first.
        self._idle: queue.LifoQueue[_DecoderProcess | None] = queue.LifoQueue()
        for _ in range(size - eager):
            self._idle.put(None)
        for _ in range(min(eager, size)):
            self._idle.put(_DecoderProcess())

    def set_limits(self, max_pixels: int, timeout: float) -> None:
        self.max_pixels, self.timeout = max_pixels, timeout

    def wait_until_ready(self) -> None:
        for process in filter(None, self._idle.queue):
            process.wait_until_ready()

    def begin(self, path: Path) -> None:
        """Start on a file that `decode` is about to be asked for, unless an earlier one is still in work."""
        if self._look_ahead is None or self._look_ahead[1].done():
            self._look_ahead = path, self._look_ahead_thread.submit(self._decode, path, SIDE)

    def load(self, path: Path, side: int = SIDE) -> Picture:
        """Render a file, or raise UnusableImage."""
        return self.decode(path, side).picture

    def decode(self, path: Path, side: int = SIDE) -> DecodedImage:
        """Render a file and take its fingerprint, or raise UnusableImage."""
        begun = self._look_ahead
        if begun and begun[0] == path and side == SIDE:
            self._look_ahead = None
            return begun[1].result()
        return self._decode(path, side)

    def close(self) -> None:
        self._look_ahead_thread.shutdown(wait=False)
        with contextlib.suppress(queue.Empty):
            while True:
                if process := self._idle.get_nowait():
                    process.close()

    def _decode(self, path: Path, side: int) -> DecodedImage:
        """Decode in a process. A crash or a hang gets a second try, as the process may be at fault."""
        for _ in range(2):
            try:
                answer = self._in_a_process(DecodeRequest(path, side, self.max_pixels, self.timeout))
                break
            except TimeoutError:
                answer = UnusableImage("decoder_timeout", f"decoding took more than {self.timeout:g} s")
            except (EOFError, ConnectionError):
                answer = UnusableImage("decoder_crash", "the pixel data crashes its decoder")
        if isinstance(answer, UnusableImage):
            raise answer
        return answer

    def _in_a_process(self, request: DecodeRequest) -> DecodedImage | UnusableImage:
        """Borrow a process for one request. One that fails is ended, and leaves its place to a new one."""
        process = self._idle.get()
        try:
            if process is None:
                process = _DecoderProcess()
            return process.decode(request)
        except BaseException:
            if process:
                process.close()
            process = None
            raise
        finally:
            self._idle.put(process)
