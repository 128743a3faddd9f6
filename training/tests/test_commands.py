"""cxr-train from labels to a served bundle, on variations of one real chest."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
from cxr_training.data.images import prepared_pixels
from cxr_training.data.labels import read_cases
from cxr_training.errors import TrainingError
from cxr_training.recipes import fine_tuning, recipe_named
from cxr_training.runs import Plan, Run
from cxr_training.stored import find_scout, of_run
from cxr_training.teaching import Teachers

from cxr_daemon.imaging import load_picture
from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.engine import open_engine
from cxr_daemon.inference.pixels import squeeze
from cxr_daemon.inference.scoring import log_odds

pytestmark = pytest.mark.filterwarnings(r"ignore:__array__ implementation doesn't accept a copy:DeprecationWarning")

SMALL = ["--set=view.size=32", "--set=weights=none", "--set=batch_size=8"]
HOSTILE_SOURCE = "<script>ward</script>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The "covid19" images are bright over the lungs."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    chest = squeeze(load_picture(Path(str(files("data_store") / "data/RG1_UNCR.dcm"))))
    cv2.imwrite(str(folder / "mask.png"), np.pad(np.full((150, 170), 255, np.uint8), [(30, 44), (27, 27)]))
    lines = ["file,label,split,source,view,lung_mask"]
    for number, split in enumerate(["train"] * 16 + ["val"] * 8 + ["test"] * 4 + ["external"] * 2):
        ill = number % 2
        image = chest * (1 - 0.5 * ill) + 120 * ill + rng.normal(0, 2, chest.shape)
        cv2.imwrite(str(folder / f"{number}.png"), image.clip(0, 255).astype(np.uint8))
        source = HOSTILE_SOURCE if number % 4 < 2 else "clinic"
        lines.append(f"{number}.png,{'covid19' if ill else 'normal'},{split},{source},PA,mask.png")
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
        ("baseline", "epoch=1", "--set epoch: Extra inputs"),
        ("baseline", "view.size=big", "--set view.size: .*integer"),
        ("baseline", "epochs", "write a setting and its value"),
    ],
)
def test_a_wrong_recipe_or_setting_is_named(name, change, message):
    with pytest.raises(TrainingError, match=message):
        recipe_named(name, [change])


def test_an_interrupted_run_resumes_and_its_bundle_is_served(data, tmp_path, cxr_train, monkeypatch, capsys):
    run, out = tmp_path / "run", tmp_path / "bundle"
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
    assert "| run | 3 |" in capsys.readouterr().out


def test_fine_tuning_starts_from_the_bundles_weights(data, tmp_path, cxr_train):
    shipped = Bundle.load(DEFAULT_BUNDLE)
    member = shipped.manifest.members[0]
    hashes = {name: shipped.manifest.sha256[name] for name in (*shipped.manifest.scout.files, *member.files)}
    one = tmp_path / "one"
    one.mkdir()
    for name in hashes:
        (one / name).symlink_to(DEFAULT_BUNDLE / name)
    (one / "manifest.json").write_text(
        shipped.manifest.model_copy(update={"members": (member,), "sha256": hashes}).model_dump_json()
    )

    assert (
        cxr_train("finetune", data, "--model", one, "--out", tmp_path, "--set=epochs=1", "--set=batch_size=8") is None
    )
    tuned = Bundle.load(tmp_path / "bundle")
    assert tuned.classes == shipped.classes and tuned.id.startswith("cxr-local/")
    with np.load(one / f"{member.name}.npz") as before, np.load(tuned.path / f"{member.name}.npz") as after:
        assert np.array_equal(before["conv_stem/kernel"], after["conv_stem/kernel"])
        assert 0 < np.abs(before["maps/kernel"] - after["maps/kernel"]).max() < 0.01
    assert cxr_train("compare", data, tmp_path / member.name) is None


def test_teachers_doubt_only_the_clear_looking_chests_of_sources_that_they_left_out(data, tmp_path, cxr_train):
    shipped, teacher = Bundle.load(DEFAULT_BUNDLE), tmp_path / "teacher"
    member, scout = shipped.manifest.members[0], find_scout(None)
    plan = Plan(name="", recipe=fine_tuning(member.view, "mobilenet_v2"), seed=0, classes=(), data_digest="")
    teacher.mkdir()
    for suffix in (".onnx", ".npz"):
        (teacher / f"network{suffix}").symlink_to(DEFAULT_BUNDLE / f"{member.name}{suffix}")
    Run(plan=plan, finished=True).write(teacher)
    student = ["fit", "baseline", data, *SMALL, "--set=epochs=1", "--set=epoch_size=8", "--teacher", teacher]
    assert "fit them with --leave-out" in cxr_train(*student, "--out", tmp_path / "refused")

    Run(plan=plan.model_copy(update={"left_out": ["clinic"]}), finished=True).write(teacher)
    seen = [replace(case, source="ward", label="normal") for case in read_cases(data)]
    cases = [*seen, *(replace(case, source="clinic") for case in seen)]
    cases += [replace(case, source=source, label="covid19") for source in ("ward", "clinic") for case in seen]
    ranks = Teachers([teacher], scout).ranks(cases, seen).reshape(4, -1)
    assert (ranks[:3] == 1).all()
    odds = log_odds(of_run(teacher).logits(pixels := prepared_pixels(seen), scout.lungs(pixels)))
    assert ranks[3, np.argsort(odds)] == pytest.approx(np.arange(len(seen)) / len(seen))

    assert cxr_train(*student, "--out", tmp_path / "student") is None
    assert "differs in teachers" in cxr_train(*student[:-2], "--out", tmp_path / "student")


def test_the_scouts_samples_cover_every_kind_and_only_chests_have_lungs(data):
    from cxr_training.tasks.scout import scout_task

    task = scout_task(recipe_named("scout", ["weights=none", "view.size=32"]), read_cases(data))
    inputs, (kinds, masks) = task.batch(np.random.default_rng(0))
    check, lungs = task.model(inputs)
    assert set(kinds) == set(range(check.shape[1]))
    assert lungs.shape == masks.shape
    assert masks[kinds == 0].max() > 0.9 and masks[kinds != 0].max() < 0


def test_the_report_holds_every_part_and_keeps_text_as_text(data, tmp_path, cxr_train):
    assert cxr_train("evaluate", data, "--out", tmp_path / "report.html", "--sample=2", "--examples") is None
    page, figures = (tmp_path / "report.html").read_text(), json.loads((tmp_path / "report.json").read_text())
    assert HOSTILE_SOURCE not in page and "&lt;script&gt;ward" in page
    assert page.count("data:image/png") == 4
    assert (figures["by_split"]["test"]["abnormal"], figures["by_split"]["external"]["normal"]) == (2, 1)
    assert figures["refused"]["negative"]["value"] == 1
    assert set(figures["lungs_test"]["all"]) == {"as it is", "lungs blacked out"}


def test_an_unknown_source_is_not_left_out_silently(data, tmp_path, cxr_train):
    assert "no image has the source 'clinc'" in cxr_train(
        "fit", "baseline", data, "--out", tmp_path, "--leave-out=clinc"
    )


def test_imagenet_weights_load_from_hugging_face():
    from cxr_training.nets.layers import pixels_input
    from cxr_training.nets.mobile import mobile_backbone
    from cxr_training.nets.pretrained import download, load_timm
    from safetensors.numpy import load_file

    try:
        tensors = load_file(download("mobilenet_v2"))
    except TrainingError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    backbone = mobile_backbone(pixels_input(32), "mobilenet_v2")
    load_timm(backbone, "mobilenet_v2")
    kernel = backbone.get_layer("blocks-1-0-conv_dw").get_weights()[0]
    assert kernel[0, 2, 5, 0] == tensors["blocks.1.0.conv_dw.weight"][5, 0, 0, 2]
    assert np.array_equal(backbone.get_layer("bn2").get_weights()[3], tensors["bn2.running_var"])
