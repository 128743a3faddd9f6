import cv2
import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from cxr_daemon.domain.pictures import MAX_PIXELS, alike
from cxr_daemon.imaging import SIDE
from cxr_daemon.imaging.picture import render
from tests.support.images import changed, chest_pixels, compressed, image, leg_pixels, saved


@pytest.fixture
def decode(tmp_path):
    return lambda dataset, side=SIDE: render(saved(dataset, tmp_path / "image.dcm"), side, MAX_PIXELS)


@pytest.mark.parametrize("size", [(460, 490), (701, 645), (1283, 1399)])
def test_lossless_syntaxes_give_one_digest(decode, size):
    noise = np.random.default_rng(0).integers(-40, 40, size[::-1])
    pixels = (chest_pixels(*size) * 2.0 - 2500 + noise).clip(0, 4095).astype(np.uint16)  # saturated at both ends
    plain = image(pixels)
    frames = {
        uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(pixels, reversible=True, bitspersample=12),
        uid.HTJ2KLossless: imagecodecs.htj2k_encode(pixels, reversible=True),
        uid.JPEGLSLossless: imagecodecs.jpegls_encode(pixels),
    }
    expected = decode(plain).fingerprint
    for syntax, frame in frames.items():
        found = decode(compressed(plain, syntax, frame)).fingerprint
        assert found.digest == expected.digest, syntax.name
        assert alike(found.sketch, expected.sketch)
    assert decode(plain, side=4000).fingerprint.digest == expected.digest


def test_the_header_does_not_change_the_fingerprint(decode):
    plain = image(WindowCenter=2048, WindowWidth=4096)
    other = changed(plain, WindowCenter=3000, WindowWidth=900, PhotometricInterpretation="MONOCHROME1", RescaleSlope=2)
    assert decode(other).fingerprint == decode(plain).fingerprint


def test_a_lossy_copy_is_alike_with_another_digest(decode):
    frame = imagecodecs.jpeg8_encode((chest_pixels() >> 4).astype(np.uint8), level=60)
    lossy = decode(compressed(image((chest_pixels() >> 4).astype(np.uint8)), uid.JPEGBaseline8Bit, frame)).fingerprint
    original = decode(image()).fingerprint
    assert alike(lossy.sketch, original.sketch)
    assert lossy.digest != original.digest


def test_other_pictures_differ_even_in_the_same_collimation(decode):
    others = [chest_pixels(), chest_pixels()[:, ::-1] // 2, cv2.resize(leg_pixels(), (460, 490))]
    first, *rest = (decode(image(np.pad(pixels // 8, 150, constant_values=4095))).fingerprint for pixels in others)
    for other in rest:
        assert other.digest != first.digest
        assert not alike(other.sketch, first.sketch)
    assert not alike(first.sketch, None)


@pytest.mark.parametrize("window", [(2048, 4096), (2600, 1800)])
def test_a_thumbprint_from_format_0001_is_recognised_under_another_window(decode, window):
    shown = decode(image(WindowCenter=window[0], WindowWidth=window[1])).picture
    thumbprint = cv2.resize(shown, (16, 16), interpolation=cv2.INTER_AREA).tobytes()
    assert alike(thumbprint, decode(image()).fingerprint.sketch)
    assert not alike(thumbprint, decode(image(leg_pixels())).fingerprint.sketch)
