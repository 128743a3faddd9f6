import numpy as np
import pytest
from cxr_training.evaluation.alterations import black_out_lungs
from cxr_training.synthesis.appearance import vary
from cxr_training.synthesis.opacities import add_opacity
from cxr_training.synthesis.strangers import make_stranger

LUNGS = np.zeros((32, 32), np.float32)
LUNGS[6:24, 5:13] = LUNGS[6:24, 19:27] = 1
CHEST = (200 - 140 * np.kron(LUNGS, np.ones((7, 7)))).astype(np.uint8)
CHEST.flags.writeable = False


@pytest.mark.parametrize("seed", range(20))
def test_painted_disease_brightens_the_lungs_and_nothing_else(seed):
    added = add_opacity(CHEST, LUNGS, np.random.default_rng(seed)).astype(int) - CHEST
    assert added.min() == 0 and added.max() > 15
    assert not added[CHEST == 200].any()


@pytest.mark.parametrize("seed", range(40))
def test_samples_follow_from_their_seed_alone(seed):
    first, second = (
        vary(make_stranger(CHEST, CHEST.T.copy(), rng), rng) for rng in map(np.random.default_rng, [seed] * 2)
    )
    assert (first.shape, first.dtype) == (CHEST.shape, np.uint8)
    assert np.array_equal(first, second)


def test_blacking_out_leaves_no_outline_of_the_lungs():
    hidden = black_out_lungs(CHEST, LUNGS)
    assert not hidden[43:167, 36:188].any()
    assert (hidden[:40] == 200).all()
