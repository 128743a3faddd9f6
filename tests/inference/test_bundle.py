import json
import subprocess
import sys

import pytest

from cxr_daemon.errors import ModelError
from cxr_daemon.inference import Bundle


def edit(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_shipped_bundle_is_an_ensemble_of_at_most_40_mb(bundle):
    assert len(bundle.manifest.members) >= 2
    assert sum(path.stat().st_size for path in bundle.path.iterdir()) <= 40_000_000


def test_the_model_card_is_of_this_version(bundle):
    assert bundle.id in (bundle.path / "MODEL_CARD.md").read_text()


def test_the_version_follows_the_settings_and_not_their_layout(bundle, bundle_copy):
    edit(bundle_copy)
    assert Bundle.load(bundle_copy).id == bundle.id
    edit(bundle_copy, calibration={"slope": 2})
    assert Bundle.load(bundle_copy).id != bundle.id


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 4, "novelty": 1}, "format 4.*upgrade"),
        ({"format": None}, "no format number"),
        ({"threshold": 1.5}, "threshold in manifest.json"),
        ({"classes": ["normal", "covid19"]}, "classes must be"),
        ({"sha256": {}}, "must list the networks' files"),
        ({"scout": {"name": "../scout", "view": {"size": 128}}}, "scout.name"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_cause(bundle_copy, changes, message):
    edit(bundle_copy, **changes)
    with pytest.raises(ModelError, match=message):
        Bundle.load(bundle_copy)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scout.onnx", b"", "scout.onnx is damaged"),
        ("scout.npz", None, "scout.npz: No such file"),
        ("manifest.json", b"\xff{", "not JSON"),
        ("manifest.json", None, "manifest.json: No such file"),
    ],
)
def test_a_damaged_or_missing_file_is_named(bundle_copy, name, content, message):
    (bundle_copy / name).unlink()
    if content is not None:
        (bundle_copy / name).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        Bundle.load(bundle_copy)


def test_loading_a_bundle_imports_no_runtime():
    code = "import sys, cxr_daemon.inference as i; i.Bundle.load(i.DEFAULT_BUNDLE); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "cxr_daemon.inference.engine" in modules
    assert not {"onnxruntime", "keras", "tensorflow"} & set(modules)
