import io
import os

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import load_picture
from tests.support.images import changed, chest_pixels, compressed, image, saved
from tests.support.needs import run

CHEST = chest_pixels()
GREY = (CHEST >> 4).astype(np.uint8)
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


@pytest.fixture
def show(tmp_path):
    return lambda dataset, **options: load_picture(saved(dataset, tmp_path / "image.dcm"), **options).astype(int)


def lut(table, first=0, bits=16, packed=False):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(table) % 65536, first, bits])
    item.add_new("LUTData", "OW", np.asarray(table, "u1" if packed else "<u2").tobytes())
    return [item]


CURVE = np.linspace(0, 1, 4096) ** 1.5
LIKE_DCMTK = {
    "window": (lambda: image(WindowCenter=[2600, 10], WindowWidth=[2800, 20]), "+Wi"),
    "monochrome1": (
        lambda: image(4095 - CHEST, PhotometricInterpretation="MONOCHROME1", WindowCenter=1400, WindowWidth=3000),
        "+Wi",
    ),
    "inverse once": (
        lambda: image(4095 - CHEST, PhotometricInterpretation="MONOCHROME1", PresentationLUTShape="INVERSE", **WINDOW),
        "+Wi",
    ),
    "sigmoid": (lambda: image(WindowCenter=2600, WindowWidth=2000, VOILUTFunction="SIGMOID"), "+Wi"),
    "8 bits": (lambda: image(GREY, WindowCenter=128, WindowWidth=256), "+Wi"),
    "16 bits": (lambda: image(CHEST << 4, BitsStored=16, HighBit=15, WindowCenter=32768, WindowWidth=65536), "+Wi"),
    "signed": (lambda: image(CHEST.astype(np.int16) - 2048, WindowCenter=0, WindowWidth=4096), "+Wi"),
    "signed, not extended": (
        lambda: image((CHEST + 2048) & 4095, PixelRepresentation=1, WindowCenter=0, WindowWidth=4096),
        "+Wi",
    ),
    "high bit 15": (lambda: changed(image(**WINDOW), PixelData=(CHEST << 4).tobytes(), HighBit=15), "+Wi"),
    "rescale": (lambda: image(RescaleSlope=2, RescaleIntercept=-1000, WindowCenter=3500, WindowWidth=7000), "+Wi"),
    "modality table": (lambda: image(ModalityLUTSequence=lut(CURVE * 4095, bits=12), **WINDOW), "+Wi"),
    "voi table": (lambda: image(VOILUTSequence=lut(CURVE * 65535)), "+Wl"),
    "voi table from 1000": (lambda: image(VOILUTSequence=lut(CURVE[::2] * 4095, first=1000, bits=12)), "+Wl"),
    "long 8-bit table": (lambda: image(VOILUTSequence=lut(CURVE * 255, bits=8)), "+Wl"),
    "packed 8-bit table": (lambda: image(VOILUTSequence=lut(CURVE * 255, bits=8, packed=True)), "+Wl"),
}


@pytest.mark.parametrize("case", LIKE_DCMTK)
@pytest.mark.parametrize("encoding", ["+ti", "+te", "+tb", "+td"])
@pytest.mark.integration
def test_the_picture_is_dcmtks(tmp_path, case, encoding):
    build, option = LIKE_DCMTK[case]
    run("dcmconv", encoding, saved(build(), tmp_path / "a.dcm"), tmp_path / "b.dcm")
    run("dcmj2pnm", option, 1, tmp_path / "b.dcm", tmp_path / "b.pgm")
    theirs = np.asarray(Image.open(tmp_path / "b.pgm"), int)
    assert np.abs(load_picture(tmp_path / "b.dcm") - theirs).max() <= 2


@pytest.mark.parametrize(
    "encoder",
    [
        "dcmcrle",
        "dcmcjpeg +e1",
        "dcmcjpeg +el +sv 6",
        "dcmcjpeg +ee",
        "dcmcjpeg +eb",
        "dcmcjpls",
        "dcmcjpls +en",
        "dcmcjpeg +e1 +fs 16",
    ],
)
@pytest.mark.parametrize("pixels", [CHEST, GREY, np.dstack([GREY] * 3)], ids=["12", "8", "rgb"])
@pytest.mark.integration
def test_dcmtks_encodings(tmp_path, encoder, pixels):
    window = WINDOW if pixels is CHEST else {}
    run(*encoder.split(), saved(image(pixels, **window), tmp_path / "a.dcm"), tmp_path / "b.dcm")
    # The lossy encoders may shift the values, so the reference is DCMTK's own decoding.
    decoder = {"dcmcrle": "dcmdrle", "dcmcjpeg": "dcmdjpeg", "dcmcjpls": "dcmdjpls"}[encoder.split()[0]]
    run(decoder, tmp_path / "b.dcm", tmp_path / "c.dcm")
    run("dcmj2pnm", *["+Wi", 1] * bool(window), tmp_path / "c.dcm", tmp_path / "c.pnm")
    theirs = np.asarray(Image.open(tmp_path / "c.pnm").convert("L"), int)
    assert np.abs(load_picture(tmp_path / "b.dcm") - theirs).max() <= 2


@pytest.mark.parametrize("size", [(460, 490), (1201, 1299), (2403, 2405)])
@pytest.mark.parametrize("kind", ["j2k", "jp2", "one level", "htj2k"])
def test_jpeg_2000_at_any_size(show, size, kind):
    pixels = chest_pixels(*size)
    plain = image(pixels, **WINDOW)
    if kind == "htj2k":
        packed = compressed(plain, uid.HTJ2KLossless, imagecodecs.htj2k_encode(pixels, reversible=True))
    else:
        options = {"codecformat": "jp2" if kind == "jp2" else "j2k", "resolutions": 1 if kind == "one level" else 6}
        packed = compressed(
            plain, uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(pixels, reversible=True, bitspersample=12, **options)
        )
    expected, found = show(plain), show(packed)
    assert 300 <= found.shape[1] <= expected.shape[1] + 1
    assert found.shape[0] / found.shape[1] == pytest.approx(size[1] / size[0], abs=0.005)
    assert np.abs(cv2.resize(found.astype(np.uint8), expected.shape[::-1]) - expected).mean() < 2


def test_planes_and_ybr(show):
    planar = changed(image(np.dstack([GREY] * 3)), PlanarConfiguration=1, PixelData=GREY.tobytes() * 3)
    ybr = image(np.dstack([GREY, *[np.full_like(GREY, 128)] * 2]), PhotometricInterpretation="YBR_FULL")
    assert (show(planar) == GREY).all()
    assert (show(ybr) == GREY).all()


@pytest.mark.parametrize(
    "window",
    [
        {"WindowCenter": 100, "WindowWidth": 0},
        {"WindowCenter": 128, "WindowWidth": 256},
        {"WindowCenter": 32768, "WindowWidth": 65536},
    ],
)
def test_a_useless_window_gives_way_to_the_pictures_own_range(show, window):
    assert (show(image(**window)) == show(image())).all()
    assert np.ptp(show(image())) == 255


def test_too_few_bits_stored_still_gives_the_whole_picture(show):
    assert (show(image(BitsStored=8, HighBit=7, **WINDOW)) == show(image(**WINDOW))).all()


def test_an_overlay_in_the_high_bits_is_masked(show):
    marked = CHEST.copy()
    marked[50:60, 50:200:3] |= 0x8000
    assert (show(changed(image(**WINDOW), PixelData=marked.tobytes())) == show(image(**WINDOW))).all()


def test_padding_and_collimation_stay_out_of_the_range(show):
    plain, wide = show(image()), {"BitsStored": 16, "HighBit": 15}
    banded = np.pad(CHEST, 50, constant_values=16000) + np.random.default_rng(0).integers(0, 4, (590, 560), np.uint16)
    assert np.abs(show(image(banded, **wide))[50:-50, 50:-50] - plain).mean() < 4
    cornered = np.where(np.tri(490, 460, -400), 60000, CHEST).astype(np.uint16)
    dataset = image(cornered, **wide)
    dataset.add_new("PixelPaddingValue", "US", 60000)
    assert np.abs(show(dataset)[:400] - plain[:400]).mean() < 4


JPEG = imagecodecs.jpeg8_encode(GREY)


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda: image(PixelData=None), "no_pixels"),
        (lambda: image(PixelData=b""), "no_pixels"),
        (lambda: image(PixelData=CHEST.tobytes()[:-2000]), "truncated"),
        (lambda: compressed(image(GREY), uid.JPEGBaseline8Bit, JPEG[: len(JPEG) // 2]), "truncated"),
        (lambda: compressed(image(GREY[:200, :200].copy()), uid.JPEGBaseline8Bit, JPEG), "undecodable"),
        (lambda: compressed(image(), uid.JPEG2000, b"rubbish!"), "undecodable"),
        (lambda: compressed(image(), uid.MPEG2MPML, b"rubbish!"), "unsupported"),
        (lambda: image(Rows=60000, Columns=60000), "too_large"),
        (lambda: image(CHEST[:11, :15].copy()), "too_small"),
        (lambda: image(NumberOfFrames=2), "multi_frame"),
    ],
)
def test_what_gives_no_picture_says_why(show, build, code):
    with pytest.raises(UnusableImage) as refusal:
        show(build())
    assert refusal.value.code == code


@pytest.mark.parametrize("start", [0, 600])
def test_a_download_that_ends_in_zeros_is_refused(tmp_path, start):
    path = saved(image(), tmp_path / "image.dcm")
    os.truncate(path, start)
    os.truncate(path, 200 << 20)
    with pytest.raises(UnusableImage):
        load_picture(path)


def test_pictures_as_people_save_them(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    Image.fromarray(GREY).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(GREY).convert("P").save(tmp_path / "named wrongly.dcm", "png")
    for path in tmp_path.iterdir():
        assert np.abs(load_picture(path) - GREY.astype(int)).mean() < 1
    Image.fromarray(CHEST).save(tmp_path / "deep.png")
    assert np.corrcoef(load_picture(tmp_path / "deep.png").ravel(), GREY.ravel())[0, 1] > 0.999


@given(
    bits=st.integers(9, 16),
    signed=st.booleans(),
    inverted=st.booleans(),
    slope=st.sampled_from([1, 0.5, 3]),
    intercept=st.integers(-5000, 5000),
)
def test_how_a_picture_is_stored_does_not_change_it(show, bits, signed, inverted, slope, intercept):
    top, offset = 2**bits - 1, 2 ** (bits - 1) * signed
    values = np.rint((1 - GREY / 255 if inverted else GREY / 255) * top) - offset
    dataset = changed(
        image(),
        PixelData=values.astype("<i2" if signed else "<u2").tobytes(),
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=int(signed),
        PhotometricInterpretation=f"MONOCHROME{2 - inverted}",
        RescaleSlope=slope,
        RescaleIntercept=intercept,
        WindowCenter=(top / 2 - offset) * slope + intercept + 0.5,
        WindowWidth=top * slope + 1,
    )
    assert np.abs(show(dataset) - GREY).max() <= 1


@settings(max_examples=300)
@given(damage=st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 255)), max_size=6), length=st.integers(0, 40000))
def test_a_damaged_file_gives_a_picture_or_a_reason(tmp_path, damage, length):
    buffer = io.BytesIO()
    image(
        GREY[:130, :130].copy(),
        SOPInstanceUID="1.2",
        StudyInstanceUID="1.3",
        SeriesInstanceUID="1.4",
        PatientID="1",
        AccessionNumber="1",
        **WINDOW,
    ).save_as(buffer, enforce_file_format=True)
    data = bytearray(buffer.getvalue())
    for position, value in damage:
        data[position] = value
    (tmp_path / "damaged").write_bytes(data[:length])
    try:
        assert load_picture(tmp_path / "damaged").ndim == 2
    except UnusableImage as refusal:
        assert refusal.reason
