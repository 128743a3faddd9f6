"""Unpacking a Secondary Capture for a receiver that does not take JPEG."""

import cv2
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames


def decompress(capture: Dataset) -> None:
    """Change a document that is in JPEG to plain RGB. pydicom's own method takes three times as long."""
    if not capture.file_meta.TransferSyntaxUID.is_compressed:
        return
    (frame,) = generate_frames(capture.PixelData, number_of_frames=1)
    pixels = cv2.imdecode(np.frombuffer(frame, np.uint8), cv2.IMREAD_COLOR_RGB)
    capture.add_new("PixelData", "OB", pixels.tobytes())
    capture.PhotometricInterpretation = "RGB"
    capture.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
