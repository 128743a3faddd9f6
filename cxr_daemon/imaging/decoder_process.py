"""The child process that runs native decoders. It answers on the socket that it is given, until that closes."""

import os
import signal
import sys
from multiprocessing.connection import Connection

import cv2
import imagecodecs
import numpy as np

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import greyscale
from cxr_daemon.imaging.decoders import DecodeRequest
from cxr_daemon.imaging.picture import render


def serve(connection: Connection) -> None:
    while True:
        request: DecodeRequest = connection.recv()
        signal.alarm(int(request.timeout) + 5)  # ends a hung decoder whose parent has died
        try:
            connection.send(render(request.path, request.side, request.max_pixels))
        except UnusableImage as error:
            connection.send(error)
        signal.alarm(0)


def warm_up() -> None:
    """Load the codecs and NumPy's lazy parts, so that the first image is as quick as the rest."""
    for codec in ("jpeg8", "jpegls", "jpeg2k", "dicomrle", "png"):
        getattr(imagecodecs, f"{codec}_decode")
    greyscale.stretch(np.eye(16))


def main() -> None:
    cv2.setNumThreads(1)
    warm_up()
    connection = Connection(int(sys.argv[1]))
    try:
        connection.send("ready")
        serve(connection)
    except (EOFError, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    main()
