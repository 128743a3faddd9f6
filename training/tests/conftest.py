import sys

import cv2
import numpy as np
import pytest
from cxr_training import cli


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXR_TRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def write_image():
    def write(path, seed=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 256, (128, 128), dtype=np.uint8))
        return path

    return write


@pytest.fixture(scope="session")
def cxr_train():
    """Run the command in this process, and return its error message, if any."""

    def run(*arguments):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "argv", ["cxr-train", *map(str, arguments)])
            cli.main()
        return stop.value.code or None

    return run
