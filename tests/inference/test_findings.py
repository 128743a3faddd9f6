"""From maps to findings, regions and sides, on an engine that returns the maps it is given."""

from pathlib import Path

import numpy as np
import pytest

from cxr_daemon.inference import Analyser, Bundle, Context
from cxr_daemon.inference.manifest import CHECK_CLASSES, CLASSES, FindingSettings, Manifest, Network, View

PICTURE = np.random.default_rng(0).integers(0, 256, (400, 400), dtype=np.uint8)
MAPPED = ("opacity", "cardiomegaly", "pneumothorax")
NETWORKS = [Network(name="scout", view=View(size=64)), Network(name="a", view=View(size=64), findings=MAPPED)]
MANIFEST = Manifest(
    name="rules",
    classes=CLASSES,
    pixel_check=NETWORKS[0],
    members=NETWORKS[1:],
    findings={"opacity": FindingSettings(threshold=0.3), "cardiomegaly": FindingSettings()},
    sha256={file: "" for network in NETWORKS for file in network.files},
)


class GivenMaps:
    """`spots` are (finding, rows, columns, logit) in maps of 16 x 16 cells."""

    device = "cpu"

    def __init__(self, spots=(), looks=("frontal_chest",), abnormal=5.0, lungs=(slice(4, 28), slice(4, 28))):
        maps = np.full((16, 16, 1 + len(MAPPED)), -8, np.float32)
        for name, rows, columns, logit in spots:
            maps[rows, columns, 0] = maps[rows, columns, 1 + MAPPED.index(name)] = logit
        lung_map = np.zeros((32, 32), np.float32)
        lung_map[lungs] = 1
        check = 12 * np.isin(CHECK_CLASSES, looks).astype(np.float32)
        self.outputs = {
            "check": check,
            "lungs": lung_map,
            "a/logits": np.array([-20, -20, abnormal, 0]),
            "a/maps": maps,
        }
        self.batches = []

    def run(self, batch):
        self.batches.append(batch)
        return {name: np.stack([value] * len(batch)) for name, value in self.outputs.items()}


def analyse(engine, picture=PICTURE, **context):
    return Analyser(Bundle(Path(), MANIFEST), engine).analyse([picture], [Context(**context)])[0]


UPPER_LEFT = ("opacity", slice(3, 5), slice(3, 6), 5)


def test_regions_come_strongest_first_with_side_and_zone():
    opacity, heart = analyse(GivenMaps([("opacity", slice(11, 14), slice(10, 13), 1), UPPER_LEFT])).findings
    assert (opacity.name, opacity.flagged, heart.name, heart.flagged) == ("opacity", True, "cardiomegaly", False)
    assert [(region.side, region.zone) for region in opacity.regions] == [("right", "upper"), ("left", "lower")]
    assert opacity.regions[0].box == pytest.approx((3 / 16, 3 / 16, 6 / 16, 5 / 16), abs=0.02)
    assert heart.regions == ()


def test_regions_are_in_shares_of_the_picture_as_it_was_given():
    bordered = np.pad(PICTURE, [(0, 400), (400, 0)])
    (region,) = analyse(GivenMaps([UPPER_LEFT]), bordered).findings[0].regions
    assert region.box == pytest.approx((0.5 + 3 / 32, 3 / 32, 0.5 + 6 / 32, 5 / 32), abs=0.015)


def test_disease_across_both_lungs_is_a_region_in_each_and_a_heart_is_one():
    across = (slice(8, 12), slice(3, 13), 5)
    opacity, heart = analyse(GivenMaps([("opacity", *across), ("cardiomegaly", *across)])).findings
    assert sorted(region.side for region in opacity.regions) == ["left", "right"]
    assert [(region.side, region.zone) for region in heart.regions] == [(None, None)]


def test_an_image_that_is_not_flagged_has_scores_but_no_flagged_finding():
    verdict = analyse(GivenMaps([UPPER_LEFT], abnormal=-5))
    assert verdict.findings[0].score > verdict.findings[0].threshold
    assert not verdict.flagged_findings and verdict.findings[0].regions == ()


@pytest.mark.parametrize(
    ("looks", "header", "side"),
    [
        (["frontal_chest"], "", "right"),
        (["frontal_chest"], "L\\F", "right"),
        (["frontal_chest"], "R\\F", None),  # header and picture disagree
        (["mirrored"], "", None),  # mirrored, or the heart is on the right
        (["mirrored"], "R\\F", "left"),
        (["mirrored"], "L\\F", None),
        (["frontal_chest", "mirrored"], "", None),
        (["frontal_chest", "mirrored"], "L\\F", "right"),
        (["frontal_chest", "mirrored"], "RH\\FR", "left"),
    ],
)
def test_a_side_is_given_only_where_the_orientation_is_known(looks, header, side):
    (region,) = analyse(GivenMaps([UPPER_LEFT], looks), patient_orientation=header).findings[0].regions
    assert (region.side, region.zone) == (side, "upper")


@pytest.mark.parametrize("seed", range(20))
def test_every_flagged_finding_has_sound_regions(seed):
    engine = GivenMaps()
    engine.outputs["a/maps"] = np.random.default_rng(seed).normal(0, 1 + seed, (16, 16, 4)).astype(np.float32)
    opacity = analyse(engine).findings[0]
    assert 1 <= len(opacity.regions) <= 4
    for region in opacity.regions:
        left, top, right, bottom = region.box
        assert 0 <= left < region.peak[0] < right <= 1 and 0 <= top < region.peak[1] < bottom <= 1


def test_a_small_chest_is_cut_from_a_finer_picture():
    finer = np.random.default_rng(1).integers(0, 256, (1600, 1600), dtype=np.uint8)
    asked = []
    engine = GivenMaps([UPPER_LEFT], lungs=(slice(18, 24), slice(18, 24)))
    verdict = analyse(engine, decode=lambda side: asked.append(side) or finer)
    assert 1000 < asked[0] < 1200 and len(engine.batches) == 2
    assert 0.5 < verdict.findings[0].regions[0].peak[0] < 0.65
    assert analyse(engine).reason_code == "small_chest"  # with no finer picture, it has too few pixels


def test_a_bundle_cannot_report_what_a_member_does_not_map():
    with pytest.raises(ValueError, match="has no map of effusion"):
        Manifest.model_validate(MANIFEST.model_dump() | {"findings": {"effusion": {}}})
