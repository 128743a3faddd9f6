import shutil
from importlib.resources import files
from pathlib import Path

import pytest

from cxr_daemon.imaging import load_picture
from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.engine import open_engine


@pytest.fixture(scope="session")
def samples():
    return Path(str(files("data_store") / "data"))


@pytest.fixture(scope="session")
def chest(samples):
    return load_picture(samples / "RG1_UNCR.dcm")


@pytest.fixture(scope="session")
def bundle():
    return Bundle.load(DEFAULT_BUNDLE)


@pytest.fixture(scope="session")
def analyser(bundle):
    return Analyser(bundle, open_engine(bundle, "onnx", "cpu", 1))


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
