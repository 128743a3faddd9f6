import cv2
import numpy as np
import pytest

from cxr_daemon.inference.activation import activation_map
from cxr_daemon.inference.manifest import Network, View
from cxr_daemon.inference.pixels import SIDE, WHOLE, Box, prepare, squeeze
from cxr_daemon.inference.views import cut, frame, render

LUNG_CROP = View(size=64, crop="lungs")


def texture(seed, rows=300, columns=340):
    cells = np.random.default_rng(seed).integers(40, 200, (12, 12), dtype=np.uint8)
    return cv2.resize(cells, (columns, rows), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("seed", range(20))
def test_black_and_white_bands_of_any_width_are_trimmed(seed):
    rng = np.random.default_rng(seed)
    top, bottom, left, right = rng.integers(0, 150, 4)
    banded = np.pad(texture(seed), [(top, bottom), (0, 0)], constant_values=rng.choice([0, 255]))
    banded = np.pad(banded, [(0, 0), (left, right)], constant_values=rng.choice([0, 255]))
    rows, columns = banded.shape
    assert prepare(banded).box == pytest.approx((left / columns, top / rows, 340 / columns, 300 / rows), abs=0.012)


def test_a_marker_does_not_keep_its_band():
    banded = np.pad(texture(0), [(100, 0), (0, 0)])
    banded[30:45, 20:30] = 255
    assert prepare(banded).box.top == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("shape", [(96, 96), (100, 2000), (3000, 97), (224, 224)])
def test_any_shape_becomes_the_square_even_when_flat(shape):
    assert prepare(np.zeros(shape, np.uint8)).pixels.shape == (SIDE, SIDE)
    assert prepare(texture(0, *shape)).pixels.shape == (SIDE, SIDE)


@pytest.mark.parametrize("rows", [150, 600])
def test_grid_lines_are_averaged_away(rows):
    lines = np.tile(np.array([0, 255], np.uint8), (rows, 700))
    assert np.abs(squeeze(lines) - 127.5).max() < 21


def test_cutting_the_whole_changes_nothing():
    square = texture(1, SIDE, SIDE)
    assert np.array_equal(cut(square, WHOLE, SIDE), square)
    assert np.array_equal(cut(square, Box(0.5, 0, 0.5, 0.5), 112), square[:112, 112:])


def test_equalising_undoes_a_gamma():
    square, view = texture(2, SIDE, SIDE), View(size=SIDE, equalise=True)
    darker = (255 * (square / 255) ** 1.5).astype(np.uint8)
    assert np.abs(render(square, view, WHOLE).astype(int) - render(darker, view, WHOLE)).mean() < 1


def test_the_crop_holds_the_lungs_and_stays_in_the_picture():
    lungs = np.zeros((32, 32), np.float32)
    lungs[0:16, 8:24] = 1
    box = frame(LUNG_CROP, lungs)
    assert box.left < 0.25 and 0.75 < box.left + box.width < 0.85
    assert box.top == 0 and 0.5 < box.height < 0.65


def test_without_lungs_the_crop_is_the_whole_picture():
    assert frame(LUNG_CROP, np.zeros((32, 32), np.float32)) == pytest.approx(WHOLE)


def test_the_activation_peak_lands_where_the_cell_lies_in_the_picture():
    maps = np.zeros((4, 4, 2), np.float32)
    maps[0, 3, 0] = 5
    heat = activation_map(
        [(Network(name="a", view=View(size=64)), maps, Box(0.5, 0, 0.5, 1).part(Box(0, 0.5, 1, 0.5)))]
    )
    row, column = np.argwhere(heat == 255).mean(axis=0) + 0.5
    assert (row / len(heat), column / len(heat)) == pytest.approx((0.5625, 0.9375), abs=0.01)
    assert not heat[:, : len(heat) // 2].any()


@pytest.mark.parametrize("seed", range(5))
def test_unrounded_views_show_the_same_and_move_less_with_rounding(seed):
    faint = texture(seed, SIDE, SIDE) / 8 + 100
    twins = [(faint + offset).astype(np.uint8) for offset in (0.2, 0.7)]
    rounded, unrounded = (
        np.array([render(twin, View(size=160, blur=1, equalise=True, unrounded=flag), WHOLE) for twin in twins], float)
        for flag in (False, True)
    )
    assert np.abs(rounded - unrounded).mean() < 5
    assert np.abs(np.diff(unrounded, axis=0)).mean() < 0.8 * np.abs(np.diff(rounded, axis=0)).mean()


@pytest.mark.parametrize("seed", range(5))
def test_standard_detail_undoes_most_of_an_edge_enhancement(seed):
    grain = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 20, (SIDE, SIDE)), (0, 0), 1.5)
    plain = texture(seed, SIDE, SIDE) / 2 + 60 + grain
    enhanced = plain + 1.5 * (plain - cv2.GaussianBlur(plain, (0, 0), 4))

    def gap(view):
        first, second = (render(each.astype(np.uint8), view, WHOLE) for each in (plain, enhanced))
        return np.abs(first - second).mean() / first.std()

    view = View(size=160, unrounded=True)
    assert gap(view.model_copy(update={"standard_detail": True})) < 0.4 * gap(view)


def test_standard_detail_invents_none_in_a_flat_picture():
    flat, no_lungs = np.full((SIDE, SIDE), 90, np.uint8), np.zeros((32, 32), np.float32)
    assert np.ptp(render(flat, View(size=64, standard_detail=True), WHOLE, no_lungs)) < 0.01
