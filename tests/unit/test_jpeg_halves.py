"""Decoding lossless JPEG in two halves gives the ordinary decoder's picture, or none."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import jpeg, jpeg_halves
from cxr_daemon.imaging.jpeg_header import read_jpeg_header
from tests.support.images import chest_pixels


@pytest.fixture(autouse=True)
def _small_pictures_too(monkeypatch):
    monkeypatch.setattr(jpeg_halves, "PIXEL_COUNTS", range(25_000_000))


def in_halves(data):
    return jpeg_halves.decode_in_halves(data, read_jpeg_header(data), data.rfind(b"\xff\xd9"))


def encoded(pixels, bits, predictor=1):
    return bytes(imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=bits))


def chest(rng, bits):
    """A noisy chest of a random size, with flat bands above and below it, as collimation leaves."""
    clean = chest_pixels(int(rng.integers(150, 260)), int(rng.integers(150, 260))) * (2**bits / 4096)
    pixels = (clean + rng.normal(0, rng.choice([1, 12, 200]), clean.shape)).clip(0, 2**bits - 1)
    pixels = np.pad(pixels, (rng.choice([0, 9], 2), (0, 0)))
    return pixels.astype(np.uint8 if bits == 8 else np.uint16)


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_the_picture_is_exact_and_seldom_left_to_the_ordinary_decoder(bits):
    rng, decoded = np.random.default_rng(bits), 0
    for _ in range(40):
        pixels = chest(rng, bits)
        if (found := in_halves(encoded(pixels, bits))) is not None:
            assert np.array_equal(found, pixels)
            decoded += 1
    assert decoded >= 38


@pytest.mark.parametrize("fill", [b"", b"\xff"])
def test_a_real_radiograph_is_exact(fill):
    pixels = pydicom.dcmread(get_testdata_file("RG1_UNCR.dcm")).pixel_array
    data = encoded(pixels, 15)
    assert np.array_equal(in_halves(data[:-2] + fill + data[-2:]), pixels)


@pytest.mark.parametrize("case", ["flat", "rows alike", "lopsided", "other predictor"])
def test_what_cannot_be_joined_goes_to_the_ordinary_decoder(case):
    pixels = np.random.default_rng(0).integers(0, 4096, (200, 200), np.uint16)
    if case == "flat":
        pixels[:] = 7
    elif case == "rows alike":
        pixels[:] = pixels[0]
    elif case == "lopsided":
        pixels[:170] = 0
    data = encoded(pixels, 12, predictor=6 if case == "other predictor" else 1)
    assert in_halves(data) is None
    assert np.array_equal(jpeg.decode_jpeg(data, pixels.shape).values, pixels)


def test_damage_is_never_let_through_where_the_ordinary_decoder_would_see_it(monkeypatch):
    monkeypatch.setattr(jpeg, "decode_in_halves", lambda *_: None)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        pixels = chest(rng, 12)
        data = encoded(pixels, 12)
        start = rng.choice([rng.integers(200, len(data) - 40), len(data) - rng.integers(3, 40)])
        stop = min(start + rng.choice([1, 3, 30]), len(data) - 2)
        data = data[:start] + rng.integers(0, 255, rng.choice([0, stop - start]), np.uint8).tobytes() + data[stop:]
        found = in_halves(data)
        try:
            ordinary = jpeg.decode_jpeg(data, pixels.shape).values
        except UnusableImage:
            refused += 1
            assert found is None
        else:
            assert found is None or np.array_equal(found, ordinary)
    assert refused > 100
