import numpy as np
import pytest
from cxr_training.evaluation.alterations import black_out_lungs
from cxr_training.synthesis.appearance import vary
from cxr_training.synthesis.framing import in_surround, partial_field, whole_field
from cxr_training.synthesis.not_chests import make_not_chest
from cxr_training.synthesis.opacities import paint_disease
from cxr_training.synthesis.pasting import align, paste

from cxr_daemon.inference.pixels import Box
from cxr_daemon.inference.views import cut, lung_box

LUNGS = np.zeros((32, 32), np.float32)
LUNGS[6:24, 5:13] = LUNGS[6:24, 19:27] = 1
CHEST = (200 - 140 * np.kron(LUNGS, np.ones((7, 7)))).astype(np.uint8)
CHEST.flags.writeable = False


@pytest.mark.parametrize("seed", range(20))
def test_painted_disease_brightens_the_lungs_and_nothing_else(seed):
    painted, _, extent = paint_disease(CHEST, LUNGS, np.random.default_rng(seed))
    added = painted.astype(int) - CHEST
    assert extent.flat[added.argmax()] == 1
    assert added.min() == 0 and added.max() > 15
    assert not added[CHEST == 200].any()


@pytest.mark.parametrize("seed", range(40))
def test_samples_follow_from_their_seed_alone(seed):
    first, second = (
        vary(make_not_chest(CHEST, CHEST.T.copy(), rng), rng) for rng in map(np.random.default_rng, [seed] * 2)
    )
    assert (first.shape, first.dtype) == (CHEST.shape, np.uint8)
    assert np.array_equal(first, second)


def test_blacking_out_leaves_no_outline_of_the_lungs():
    hidden = black_out_lungs(CHEST, LUNGS)
    assert not hidden[43:167, 36:188].any()
    assert (hidden[:40] == 200).all()


def test_a_lesion_is_pasted_at_the_same_place_in_the_hosts_lung():
    moved = Box(-0.1, -0.1, 1.3, 1.3)
    lesion = np.zeros((224, 224), np.float32)
    lesion[70:98, 49:77] = 1
    donor, donor_lungs = cut(np.maximum(CHEST, 180 * lesion).astype(np.uint8), moved, 224), cut(LUNGS, moved, 32)
    frames = lung_box(donor_lungs), lung_box(LUNGS)
    pasted = paste(CHEST, align(donor, *frames), align(cut(lesion, moved, 80), *frames), LUNGS)
    added = pasted.astype(int) - CHEST
    assert added[76:92, 55:71].min() > 80
    assert not added[:, 112:].any() and not added[125:].any()


@pytest.mark.parametrize("seed", range(20))
def test_fields_keep_or_lose_the_lungs_as_they_say(seed):
    rng = np.random.default_rng(seed)

    def kept(box):
        return cut(np.pad(LUNGS, 16), Box(0.25, 0.25, 0.5, 0.5).part(box), 256).mean() * box.width * box.height

    assert kept(whole_field(LUNGS, rng)) > 0.87 * LUNGS.mean()
    assert 0.2 * LUNGS.mean() < kept(partial_field(LUNGS, rng)) < 0.86 * LUNGS.mean()
    pixels, lungs = in_surround(CHEST, np.kron(LUNGS, np.ones((7, 7), np.float32)), rng)
    assert np.median(pixels[lungs > 0.9]) == pytest.approx(60, abs=2)
