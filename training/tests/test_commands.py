"""cxr-train from labels to a served bundle, on variations of one real chest."""

import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
from cxr_training.data.labels import read_cases
from cxr_training.errors import TrainingError
from cxr_training.recipes import recipe_named
from cxr_training.runs import Run
from cxr_training.stored import find_pixel_check

from cxr_daemon.imaging import load_picture
from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.engine import open_engine
from cxr_daemon.inference.manifest import CHECK_CLASSES
from cxr_daemon.inference.pixels import squeeze

pytestmark = pytest.mark.filterwarnings(r"ignore:__array__ implementation doesn't accept a copy:DeprecationWarning")

SMALL = ["--set=view.size=32", "--set=weights=none", "--set=batch_size=8"]
HOSTILE_SOURCE = "<script>ward</script>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The "covid19" images are bright over the lungs."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    chest = squeeze(load_picture(Path(str(files("data_store") / "data/RG1_UNCR.dcm"))))
    cv2.imwrite(str(folder / "mask.png"), np.pad(np.full((150, 170), 255, np.uint8), [(30, 44), (27, 27)]))
    lines = ["file,label,split,source,view,lung_mask,opacity,boxes"]
    for number, split in enumerate(["train"] * 16 + ["val"] * 40 + ["test"] * 4 + ["external"] * 2):
        ill = number % 2
        image = chest * (1 - 0.5 * ill) + 120 * ill + rng.normal(0, 2, chest.shape)
        cv2.imwrite(str(folder / f"{number}.png"), image.clip(0, 255).astype(np.uint8))
        source = HOSTILE_SOURCE if number % 4 < 2 else "clinic"
        box = "opacity 0.1 0.1 0.9 0.8" if ill else ""
        lines.append(f"{number}.png,{'covid19' if ill else 'normal'},{split},{source},PA,mask.png,{ill},{box}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def test_help_imports_nothing_heavy():
    code = "import sys, cxr_training.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in modules
    assert not {"numpy", "keras", "pydantic"} & set(modules)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("resnet", "epochs=1", "the recipes are scout"),
        ("mobilenet", "epoch=1", "--set epoch: Extra inputs"),
        ("mobilenet", "view.size=big", "--set view.size: .*integer"),
        ("mobilenet", "view.size=200", "a multiple of 32"),
        ("mobilenet", "weights=None", "--set weights: .*'timm' or 'none'"),
        ("scout", "weights=mine.h5", "--set weights: .*'timm' or 'none'"),
        ("mobilenet", "label_weights.efusion=2", "'efusion' is no class or finding"),
        ("mobilenet", "epochs", "write a setting and its value"),
    ],
)
def test_a_wrong_recipe_or_setting_is_named(name, change, message):
    with pytest.raises(TrainingError, match=message):
        recipe_named(name, [change])


def test_an_interrupted_run_resumes_and_its_bundle_is_served(data, tmp_path, cxr_train, monkeypatch, capsys):
    run, out = tmp_path / "training", tmp_path / "bundle"  # A bundle has a training.json of its own.
    fit = ["fit", "two-class-vgg19", data, "--out", run, *SMALL, "--set=epochs=3", "--set=copies=1"]
    with monkeypatch.context() as patch:
        patch.setattr("cxr_training.loop._stalled", lambda _, run: run.history and sys.exit("power cut"))
        assert cxr_train(*fit) == "power cut"
    first = Run.read(run).history
    assert "is unfinished" in cxr_train("export", data, run, "--out", out)
    assert "differs in seed" in cxr_train(*fit, "--seed=1")

    assert cxr_train(*fit) is None
    assert len(first) == 1 and Run.read(run).history[:1] == first and len(Run.read(run).history) == 3
    assert cxr_train("export", data, run, "--out", out) is None
    assert "never overwritten" in cxr_train("export", data, run, "--out", out)
    bundle = Bundle.load(out)
    (verdict,) = Analyser(bundle, open_engine(bundle), threshold=0).analyse([load_picture(data / "0.png")])
    assert list(verdict.probabilities) == ["covid19", "normal"]
    assert verdict.activation.max() == 255

    capsys.readouterr()
    assert cxr_train("papers", data, run) is None
    assert "| training | 3 |" in capsys.readouterr().out

    namesake = shutil.copytree(run, tmp_path / "other" / run.name)
    assert cxr_train("compare", data, run, namesake) is None
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:4]] == [str(run), str(namesake)]


def test_a_site_fine_tunes_on_its_findings_and_boxes(data, tmp_path, cxr_train, capsys):
    shipped = Bundle.load(DEFAULT_BUNDLE)
    member = shipped.manifest.members[0]
    hashes = {name: shipped.manifest.sha256[name] for name in (*shipped.manifest.pixel_check.files, *member.files)}
    one = tmp_path / "one"
    one.mkdir()
    for name in hashes:
        (one / name).symlink_to(DEFAULT_BUNDLE / name)
    (one / "manifest.json").write_text(
        shipped.manifest.model_copy(update={"members": (member,), "sha256": hashes}).model_dump_json()
    )
    finetune = ["finetune", data, "--model", one, "--out", tmp_path, "--set=epochs=1", "--set=batch_size=8"]
    assert cxr_train(*finetune) is None
    printed = capsys.readouterr()
    assert "| on test | before | after | change |" in printed.out
    assert "effusion: reported with the settings that it had" in printed.err
    assert "opacity: reported, with an AUC" in printed.err or "opacity: not reported, as its AUC" in printed.err
    tuned = Bundle.load(tmp_path / "bundle")
    assert tuned.classes == shipped.classes and tuned.id.startswith("cxr-local/")
    assert tuned.manifest.findings["effusion"] == shipped.manifest.findings["effusion"]
    with np.load(one / f"{member.name}.npz") as before, np.load(tuned.path / f"{member.name}.npz") as after:
        assert np.array_equal(before["conv_stem/kernel"], after["conv_stem/kernel"])
        assert 0 < np.abs(before["maps/kernel"] - after["maps/kernel"]).max() < 0.01
    assert cxr_train("compare", data, tmp_path / member.name) is None


def test_the_pixel_checks_samples_cover_every_kind_and_only_upright_chests_have_lungs(data):
    from cxr_training.tasks.pixel_check import pixel_check_task

    recipe = recipe_named("scout", ["weights=none", "view.size=32", "batch_size=4"])
    task = pixel_check_task(recipe, read_cases(data), find_pixel_check(None))
    batches = [task.batch(np.random.default_rng(seed)) for seed in range(30)]
    kinds, masks = (np.concatenate(each) for each in zip(*(targets for _, targets in batches), strict=True))
    check, lungs = task.model(batches[0][0])
    assert set(kinds) == set(range(check.shape[1]))
    assert lungs.shape[1:] == masks.shape[1:]
    upright = np.isin(np.array(CHECK_CLASSES)[kinds], ["frontal_chest", "mirrored", "partial_chest"])
    assert masks[upright].min() >= 0 and masks[upright].max() > 0.9 and masks[~upright].max() < 0


def test_the_quick_depthwise_gradient_is_tensorflows_own():
    import keras
    import tensorflow as tf
    from cxr_training.nets.layers import QuickDepthwiseConv2D

    inputs = tf.constant(np.random.default_rng(0).normal(size=(2, 8, 8, 3)), tf.float32)
    for stride in (1, 2):
        gradients = []
        for kind in (keras.layers.DepthwiseConv2D, QuickDepthwiseConv2D):
            layer = kind(3, stride, "same", use_bias=False, depthwise_initializer=keras.initializers.HeNormal(0))
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                loss = tf.reduce_sum(layer(inputs) ** 2)
            gradients.append(tape.gradient(loss, [inputs, layer.kernel]))
        for plain, quick in zip(*gradients, strict=True):
            assert np.allclose(plain, quick, atol=1e-3)


def test_the_report_holds_every_part_and_keeps_text_as_text(data, tmp_path, cxr_train):
    assert cxr_train("evaluate", data, "--out", tmp_path / "report.html", "--sample=2", "--examples") is None
    page, figures = (tmp_path / "report.html").read_text(), json.loads((tmp_path / "report.json").read_text())
    assert HOSTILE_SOURCE not in page and "&lt;script&gt;ward" in page
    assert page.count("data:image/png") == 4
    assert (figures["by_split"]["test"]["abnormal"], figures["by_split"]["external"]["normal"]) == (2, 1)
    assert figures["refused"]["negative"]["value"] == 1
    assert set(figures["lungs_test"]["all"]) == {"as it is", "lungs blacked out"}


@pytest.mark.parametrize("option", ["--leave-out=clinc", "--set=source_weights.clinc=2"])
def test_an_unknown_source_is_not_passed_over_silently(data, tmp_path, cxr_train, option):
    fit = ["fit", "mobilenet", data, "--out", tmp_path, *SMALL, "--set=epochs=1", "--set=epoch_size=8"]
    assert "no image has the source 'clinc'" in cxr_train(*fit, option)


def test_imagenet_weights_load_from_hugging_face():
    from cxr_training.nets.layers import pixels_input
    from cxr_training.nets.mobile import mobile_backbone
    from cxr_training.nets.pretrained import download, load_timm
    from safetensors.numpy import load_file

    try:
        tensors = load_file(download("mobilenet_v2"))
    except TrainingError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    backbone = mobile_backbone(pixels_input(32))
    load_timm(backbone, "mobilenet_v2")
    kernel = backbone.get_layer("blocks-1-0-conv_dw").get_weights()[0]
    assert kernel[0, 2, 5, 0] == tensors["blocks.1.0.conv_dw.weight"][5, 0, 0, 2]
    assert np.array_equal(backbone.get_layer("bn1").get_weights()[3], tensors["bn1.running_var"])
