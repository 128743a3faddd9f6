import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cxr_daemon.errors import EngineFailed, ModelError
from cxr_daemon.inference import Analyser, Bundle
from cxr_daemon.inference.engine import GPU_BATCH, open_engine, open_runtime


def test_both_engines_agree(bundle, analyser, chest):
    pictures = [chest, chest[:, ::-1], chest // 2]
    by_keras = Analyser(bundle, open_engine(bundle, "keras", "cpu", 1)).analyse(pictures)
    for ours, theirs in zip(analyser.analyse(pictures), by_keras, strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=0.01)
        assert ours.member_scores == pytest.approx(theirs.member_scores, abs=0.01)
        assert np.abs(ours.activation.astype(int) - theirs.activation).mean() < 3


def test_threads_and_batches_change_no_score(bundle, analyser, chest):
    pictures = [chest[step:, step:] for step in range(0, 24, 4)]
    threaded = Analyser(bundle, open_engine(bundle, "onnx", "cpu", 4))
    with ThreadPoolExecutor(3) as pool:
        alone = [verdict for (verdict,) in pool.map(threaded.analyse, [[each] for each in pictures])]
    for ours, batched in zip(alone, analyser.analyse(pictures), strict=True):
        assert ours.member_scores == pytest.approx(batched.member_scores, abs=1e-4)


@pytest.mark.parametrize("kind", ["onnx", "keras"])
def test_cuda_without_a_gpu_is_an_error(bundle, kind):
    if open_runtime(kind, "auto", 1).device == "cuda":
        pytest.skip("this machine may have a GPU")
    with pytest.raises(ModelError, match='device is "cuda"'):
        open_engine(bundle, kind, "cuda", 1)


@pytest.mark.filterwarnings("ignore:Specified provider 'CUDAExecutionProvider'")
def test_onnx_runtimes_own_fallback_to_the_cpu_is_noticed(bundle, monkeypatch):
    if open_runtime("onnx", "auto", 1).device == "cuda":
        pytest.skip("this machine may have a GPU")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    with pytest.raises(ModelError, match=r"(?i)cuda"):
        open_engine(bundle, "onnx", "cuda", 1)
    assert open_engine(bundle, "onnx", "auto", 1).device == "cpu"


class StandInGpu:
    """The processor's runtime, posing as a GPU that notes its batch sizes and can break."""

    device = "cuda"

    def __init__(self, monkeypatch, broken):
        self.broken, self.sizes = broken, set()
        monkeypatch.setattr(
            "cxr_daemon.inference.engine.open_runtime",
            lambda kind, device, threads: open_runtime(kind, device, threads) if device == "cpu" else self,
        )

    def load(self, stem):
        forward = open_runtime("onnx", "cpu", 1).load(stem)

        def on_gpu(batch):
            if self.broken:
                raise RuntimeError("no kernel image is available for execution on the device")
            self.sizes.add(len(batch))
            return forward(batch)

        return on_gpu


def test_a_gpu_that_opens_but_cannot_run_is_left_for_the_processor(bundle, monkeypatch):
    StandInGpu(monkeypatch, broken=True)
    assert open_engine(bundle, "onnx", "auto", 1).device == "cpu"
    with pytest.raises(ModelError, match="no kernel image"):
        open_engine(bundle, "onnx", "cuda", 1)


def test_a_gpu_gets_batches_of_one_size_and_its_fault_is_the_engines(bundle, analyser, chest, monkeypatch):
    gpu = StandInGpu(monkeypatch, broken=False)
    on_gpu = Analyser(bundle, open_engine(bundle, "onnx", "auto", 1))
    pictures = [chest[step:, step:] for step in range(GPU_BATCH + 1)]
    scores = [verdict.score for verdict in on_gpu.analyse(pictures)]
    assert scores == pytest.approx([verdict.score for verdict in analyser.analyse(pictures)], abs=1e-4)
    assert gpu.sizes == {GPU_BATCH}
    gpu.broken = True
    with pytest.raises(EngineFailed):
        on_gpu.analyse([chest])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"type": "Lambda", "settings": {"name": "x"}}, "may not hold a layer of type Lambda"),
        ({"type": "Activation", "settings": {"name": "x", "activation": {"module": "math"}}}, "plain values"),
    ],
)
def test_keras_builds_only_plain_layers(tmp_path, layer, message):
    graph = {"size": 32, "layers": [layer | {"inputs": ["pixels"]}], "outputs": ["x"]}
    (tmp_path / "network.json").write_text(json.dumps(graph))
    with pytest.raises(ModelError, match=message):
        open_runtime("keras", "cpu", 1).load(tmp_path / "network")


def test_a_file_that_is_not_onnx_is_one_clear_error(bundle_copy):
    bundle = Bundle.load(bundle_copy)
    (bundle_copy / "scout.onnx").write_bytes(b"nonsense")
    with pytest.raises(ModelError, match=r"cannot load .*scout\.onnx"):
        open_engine(bundle, "onnx", "cpu", 1)
