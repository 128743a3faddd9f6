"""Networks on ONNX Runtime."""

from pathlib import Path

import onnxruntime

from cxr_daemon.errors import ModelError
from cxr_daemon.inference.runtime import Device, Forward

_CUDA = "CUDAExecutionProvider"
_PROVIDERS = {
    # TF32 would cost the agreement between devices; an exhaustive search would slow start-up.
    "cuda": (_CUDA, {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}),
    "cpu": ("CPUExecutionProvider", {}),
}


class OnnxRuntime:
    def __init__(self, device: Device, threads: int) -> None:
        has_cuda = _CUDA in onnxruntime.get_available_providers()
        if device != "cpu" and not has_cuda:
            _refuse_overwritten_gpu_build()
        if device == "cuda" and not has_cuda:
            raise ModelError('device is "cuda", but this ONNX Runtime has no CUDA support: see docs/install.md')
        self.device = "cuda" if has_cuda and device != "cpu" else "cpu"
        self._threads = threads
        if self.device == "cuda":
            onnxruntime.preload_dlls()

    def load(self, stem: Path) -> Forward:
        session = self._open(stem.with_suffix(".onnx"))
        name = session.get_inputs()[0].name
        return lambda batch: session.run(None, {name: batch})

    def _open(self, path: Path) -> onnxruntime.InferenceSession:
        try:
            session = onnxruntime.InferenceSession(
                path.read_bytes(), self._options(), providers=[_PROVIDERS[self.device]], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"ONNX Runtime cannot load {path} on {self.device}: {error}") from error
        if self.device == "cuda" and _CUDA not in session.get_providers():
            raise ModelError('device is "cuda", but ONNX Runtime found no usable GPU: check the driver with nvidia-smi')
        return session

    def _options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return options


def _refuse_overwritten_gpu_build() -> None:
    """Name the cure if the CPU wheel has overwritten the GPU wheel, as it does when pip installs both at once."""
    if (Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so").exists():
        cure = f"pip install --force-reinstall --no-deps onnxruntime-gpu=={onnxruntime.__version__}"
        raise ModelError(f"onnxruntime has overwritten onnxruntime-gpu, so the GPU would stay unused; run: {cure}")
