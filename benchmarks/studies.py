"""Full-size test files: the WG-04 chest at 3000 x 2500 and 12 bits, with detector noise."""

import functools
import itertools
import os
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import uid

from tests.support.images import chest_pixels, compressed, image
from tests.support.needs import run

ENCODINGS = {
    # The option that makes storescu propose it, and the DCMTK program that makes it.
    "uncompressed": ("-x=", None),
    "JPEG lossless": ("-xs", "dcmcjpeg"),
    "JPEG 2000": ("-xv", None),
    "JPEG-LS": ("-xt", "dcmcjpls"),
    "RLE": ("-xr", "dcmcrle"),
    "JPEG 12 bits": ("-xx", "dcmcjpeg +ee +un"),
    "small": ("-x=", None),
}
_MIDDLE_ROWS = 16
_numbers = itertools.count(2_000_000_000)


@functools.cache
def _chest(is_small):
    clean = chest_pixels(500, 600) if is_small else chest_pixels(2500, 3000)
    return (clean + np.random.default_rng(0).normal(0, 12, clean.shape)).clip(0, 4095).astype(np.uint16)


def _write(encoding, path):
    """Write a new patient's study. Its noise differs across the middle, or the daemon would find one picture twice."""
    number, pixels = next(_numbers), _chest(encoding == "small").copy()
    middle = pixels[len(pixels) // 2 :][:_MIDDLE_ROWS]
    middle ^= np.random.default_rng(number).integers(0, 16, middle.shape, np.uint16)
    uids = {f"{level}InstanceUID": f"2.25.{digit}{number}" for digit, level in enumerate(("Study", "Series", "SOP"), 2)}
    dataset = image(
        pixels, WindowCenter=2048, WindowWidth=4096, PatientID=str(number), AccessionNumber=str(number), **uids
    )
    empty = ("PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "ReferringPhysicianName")
    dataset.update(dict.fromkeys(empty, "") | {"ImagerPixelSpacing": [0.14, 0.14], "PixelSpacing": [0.14, 0.14]})
    if encoding == "JPEG 2000":
        frame = imagecodecs.jpeg2k_encode(pixels, reversible=True, bitspersample=12, codecformat="j2k", numthreads=2)
        dataset = compressed(dataset, uid.JPEG2000Lossless, frame)
    dataset.save_as(path, enforce_file_format=True)
    if encoder := ENCODINGS[encoding][1]:
        run(*encoder.split(), path, path)


def make(encoding: str, count: int, folder: Path) -> list[Path]:
    """Make files of new studies, already on disk so that writing them does not disturb the timing."""
    paths = [folder / f"{number}.dcm" for number in range(count)]
    for path in paths:
        _write(encoding, path)
    os.sync()
    return paths
