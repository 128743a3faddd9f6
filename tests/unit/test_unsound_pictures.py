"""Colour, shutters, damaged streams and other pictures that must be shown rightly or refused."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom import uid

from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging import load_picture
from cxr_daemon.imaging.jpeg import decode_jpeg
from tests.support.images import changed, chest_pixels, compressed, image, saved
from tests.support.needs import shared

CHEST = (chest_pixels() + np.random.default_rng(0).normal(0, 10, (490, 460))).clip(0, 4095).astype(np.uint16)
GREY = (CHEST >> 4).astype(np.uint8)
RGB = np.dstack([GREY] * 3)
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


@pytest.fixture
def show(tmp_path):
    def load(content):
        if isinstance(content, bytes):
            (tmp_path / "file").write_bytes(content)
        else:
            saved(content, tmp_path / "file")
        return load_picture(tmp_path / "file").astype(int)

    return load


def refusal(show, content):
    with pytest.raises(UnusableImage) as error:
        show(content)
    return error.value


def encoded(pixels, kind="jpeg", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def heat_map(opacity, everywhere):
    spot = cv2.GaussianBlur(cv2.circle(np.zeros_like(GREY), (150, 200), 40, 255, -1), (0, 0), 15)
    weight = opacity * np.maximum(spot[..., None] / 255, everywhere)
    return (RGB * (1 - weight) + cv2.applyColorMap(spot, cv2.COLORMAP_JET) * weight).astype(np.uint8)


def forms(pixels):
    ybr = np.asarray(Image.fromarray(pixels).convert("YCbCr"))
    as_ybr = image(ybr, PhotometricInterpretation="YBR_FULL")
    return image(pixels), as_ybr, encoded(pixels, quality=80), encoded(pixels, "png")


COLOURED = {
    "heat map": heat_map(0.4, everywhere=True),
    "faint spot": heat_map(0.15, everywhere=False),
    "thin box": cv2.rectangle(RGB.copy(), (110, 150), (180, 230), (255, 0, 0), 1),
    "small circle": cv2.circle(RGB.copy(), (150, 200), 12, (255, 255, 0), 1),
    "lungs in blue": np.where(RGB < 110, RGB * 0.75 + [0, 20, 64], RGB).astype(np.uint8),
    "false colour": cv2.applyColorMap(GREY, cv2.COLORMAP_VIRIDIS),
}
TINTED = {
    "blue film": (RGB * [0.8, 0.9, 1]).astype(np.uint8),
    "bone": cv2.applyColorMap(GREY, cv2.COLORMAP_BONE),
    "side marker": cv2.putText(RGB.copy(), "L", (410, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (255, 255, 0), 4),
}


@pytest.mark.parametrize("case", COLOURED)
def test_colour_gets_no_picture(show, case):
    assert [refusal(show, form).code for form in forms(COLOURED[case])] == ["colour"] * 4


@pytest.mark.parametrize("case", TINTED)
def test_a_tint_is_shown_as_grey(show, case):
    for form in forms(TINTED[case]):
        assert np.corrcoef(show(form).ravel(), GREY.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("window", [WINDOW, {}])
def test_a_shutter_is_black_and_stays_out_of_the_range(show, window):
    scatter = np.random.default_rng(0).integers(3000, 4096, (890, 860), np.uint16)
    scatter[100:590, 300:760] = CHEST // 2
    shuttered = image(
        scatter,
        ShutterShape="RECTANGULAR",
        ShutterUpperHorizontalEdge=101,
        ShutterLowerHorizontalEdge=590,
        ShutterLeftVerticalEdge=301,
        ShutterRightVerticalEdge=760,
        **window,
    )
    expected = np.pad(show(image(CHEST // 2, **window)), ((100, 300), (300, 100)))
    assert (show(shuttered) == expected).all()


def test_shutters_of_several_shapes_leave_what_all_leave(show):
    shapes = {"CenterOfCircularShutter": [201, 301], "RadiusOfCircularShutter": 150}
    shapes["VerticesOfThePolygonalShutter"] = [1, 1, 1, 460, 201, 460, 201, 1]
    found = show(image(CHEST | 256, ShutterShape=["CIRCULAR", "POLYGONAL"], **shapes, **WINDOW))
    rows, columns = np.indices(CHEST.shape)
    assert ((found > 0) == ((np.hypot(rows - 200, columns - 300) <= 150) & (rows <= 200))).all()


def test_a_closed_or_incomplete_shutter_is_disregarded(show):
    for attributes in ({}, {"CenterOfCircularShutter": [0, 0], "RadiusOfCircularShutter": 0}):
        assert (show(image(ShutterShape="CIRCULAR", **attributes)) == show(image())).all()


def test_a_small_opening_keeps_its_detail(show):
    opening = {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [700, 700], "RadiusOfCircularShutter": 200}
    assert show(image(chest_pixels(1400, 1400))).shape == (700, 700)
    assert show(image(chest_pixels(1400, 1400), **opening)).shape == (1400, 1400)


@pytest.mark.parametrize("attribute", [{"PixelAspectRatio": [2, 1]}, {"ImagerPixelSpacing": [0.4, 0.2]}])
def test_tall_pixels_are_made_square(show, attribute):
    assert np.abs(show(image(chest_pixels(460, 245), **attribute, **WINDOW)) - GREY).mean() < 2
    assert show(image(PixelAspectRatio=[0, 0], PixelSpacing=[1, 100])).shape == GREY.shape


JPEGS = {
    "baseline": lambda pixels: encoded((pixels >> 4).astype(np.uint8), quality=90),
    "restarts": lambda pixels: encoded((pixels >> 4).astype(np.uint8), quality=90, restart_marker_rows=1),
    "colour": lambda pixels: encoded(np.dstack([(pixels >> 4).astype(np.uint8)] * 3), quality=90),
    "12 bits": lambda pixels: imagecodecs.jpeg8_encode(pixels, level=90, bitspersample=12),
    "lossless": lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, bitspersample=12),
    "predictor 6": lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=6, bitspersample=16),
}
STREAMS = {name: (uid.JPEGBaseline8Bit, encode) for name, encode in JPEGS.items()} | {
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "JPEG 2000": (uid.JPEG2000Lossless, lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")),
}
DAMAGE = {
    "cut": lambda data, at: data[:at] + data[-2:],
    "hole": lambda data, at: data[:at] + data[at + len(data) // 20 :],
    "zeroed hole": lambda data, at: data[:at] + bytes(len(data) // 20) + data[at + len(data) // 20 :],
    "zeroed end": lambda data, at: data[:at].ljust(len(data) - 2, b"\0") + data[-2:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", STREAMS)
def test_what_a_decoder_would_make_up_is_refused(show, kind, damage):
    syntax, encode = STREAMS[kind]
    data = bytes(encode(CHEST))
    assert show(compressed(image(), syntax, data)).shape == CHEST.shape
    for share in (0.3, 0.6, 0.9):
        broken = DAMAGE[damage](data, int(share * len(data)))
        assert refusal(show, compressed(image(), syntax, broken)).code in ("truncated", "undecodable")


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
def test_a_cut_jpeg_file_is_refused_and_one_with_a_trailer_is_not(show, options):
    data = encoded(GREY, **options)
    assert (show(data + b"a camera's preview" + data) == show(data)).all()
    assert refusal(show, DAMAGE["cut"](data, len(data) * 3 // 5)).code == "truncated"


def test_a_missing_jpeg_2000_tile_is_refused(show):
    data = encoded(GREY, "jpeg2000", tile_size=(256, 256), no_jp2=True)
    assert (show(compressed(image(GREY), uid.JPEG2000Lossless, data)) == GREY).all()
    cut = DAMAGE["cut"](data, data.rindex(b"\xff\x90\0\x0a"))
    assert refusal(show, compressed(image(GREY), uid.JPEG2000Lossless, cut)).code == "truncated"


@settings(max_examples=150)
@given(
    kind=st.sampled_from(sorted(JPEGS)),
    rows=st.integers(128, 145),
    columns=st.integers(128, 145),
    border=st.sampled_from([0, 20]),
    level=st.sampled_from([0, 2048, 4095]),
    spare=st.sampled_from([b"", b"\0", b"abc", b"\xff\xff"]),
)
def test_a_sound_jpeg_is_never_refused(kind, rows, columns, border, level, spare):
    pixels = np.pad(CHEST[:rows, :columns], border, constant_values=level)
    data = bytes(JPEGS[kind](pixels))
    assert decode_jpeg(data[:-2] + spare + data[-2:], pixels.shape).values.shape[:2] == pixels.shape


SIGNED = CHEST.astype(np.int16) - 2048
SIGNED_HEADER = {"PixelRepresentation": 1, "WindowCenter": 0, "WindowWidth": 4096}
DISAGREEING = {
    "signed stream of the same bits": ((CHEST.astype(np.int16) << 4) >> 4, 12, WINDOW),
    "signed stream, shifted": (SIGNED, 12, WINDOW),
    "unsigned stream of the same bits": (SIGNED.view(np.uint16) & 4095, 12, SIGNED_HEADER),
    "unsigned stream, shifted": (CHEST, 12, SIGNED_HEADER),
    "only the header's sign is wrong": (CHEST, 12, WINDOW | {"PixelRepresentation": 1}),
    "more bits, unused": (CHEST, 16, WINDOW),
    "more bits, scaled": (CHEST << 2, 14, WINDOW),
    "fewer bits, scaled": (CHEST >> 2, 10, WINDOW),
    "fewer bits than the header's": (CHEST, 12, WINDOW | {"BitsStored": 16, "HighBit": 15}),
}


@pytest.mark.parametrize("case", DISAGREEING)
def test_a_stream_that_disagrees_with_its_header(show, case):
    values, bits, attributes = DISAGREEING[case]
    stream = imagecodecs.jpeg2k_encode(values, reversible=True, bitspersample=bits, codecformat="j2k")
    assert np.abs(show(compressed(image(**attributes), uid.JPEG2000Lossless, stream)) - GREY).max() <= 1


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize(("colours", "alpha"), [(1, 0), (1, 1), (3, 0), (3, 1)])
def test_png_of_16_bits(show, colours, alpha, shift):
    channels = np.dstack([CHEST << shift] * colours + [np.full_like(CHEST, 65535)] * alpha)
    assert np.abs(show(bytes(imagecodecs.png_encode(channels.squeeze()))) - GREY).max() <= 1


def test_transparent_parts_of_a_png_are_black(show):
    alpha = np.pad(np.full((400, 400), 255, np.uint8), ((45, 45), (30, 30)))
    for pixels in (GREY, RGB):
        assert (show(encoded(np.dstack([pixels, alpha]), "png")) == GREY * (alpha > 0)).all()


def test_a_png_that_lacks_rows_is_refused(show):
    data = encoded(GREY[:300], "png")
    size = b"IHDR" + struct.pack(">II", 460, 490) + data[24:29]
    assert "cut short" in refusal(show, data[:12] + size + struct.pack(">I", zlib.crc32(size)) + data[33:]).reason


@pytest.mark.parametrize("kind", ["jpeg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_exif_rotation_survives_a_malformed_tag(show, kind, orientation):
    def exif(*entries):
        return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)

    turn, broken = struct.pack("<HHII", 0x112, 3, 1, orientation), struct.pack("<HHII", 0x10F, 2, 500, 1 << 20)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(GREY, kind, exif=exif(turn))))))
    assert np.abs(show(encoded(GREY, kind, exif=exif(broken, turn))) - expected).max() <= 1


def test_private_transfer_syntaxes(show, tmp_path):
    dataset = changed(image(CHEST, **WINDOW), PixelData=CHEST.byteswap().tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    data = saved(dataset, tmp_path / "implicit.dcm").read_bytes()
    assert np.abs(show(data.replace(b"1.2.840.10008.1.2\0", b"1.2.840.113619.5.2")) - GREY).max() <= 1
    unknown = refusal(show, data.replace(b"1.2.840.10008.1.2\0", b"1.2.840.999999.5.2"))
    assert unknown.reason == "the transfer syntax is not supported: 1.2.840.999999.5.2"


@pytest.mark.parametrize(
    ("name", "clean", "part"),
    [
        ("signed-stream.dcm", "normal/05931.jpg", slice(None)),
        ("rgb-12-bits.png", "normal/05840.jpg", slice(None)),
        ("shutter.dcm", "covid19/02832.jpg", slice(183, 631)),
    ],
)
def test_field_files_show_their_clean_picture(name, clean, part):
    found = cv2.resize(load_picture(shared("field") / name)[part, part], (224, 224), interpolation=cv2.INTER_AREA)
    assert np.abs(found.astype(int) - load_picture(shared("cxr/images") / clean)).mean() < 1


@pytest.mark.parametrize(("name", "code"), [("heat-map.dcm", "colour"), ("cut-jpeg.dcm", "truncated")])
def test_field_files_that_get_no_picture(name, code):
    assert refusal(load_picture, shared("field") / name).code == code
