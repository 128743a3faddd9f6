"""Process-wide settings that training speed depends on."""

import ctypes
import os
import platform
from pathlib import Path

from cxr_training.progress import console

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def start(threads: int) -> None:
    """Call before anything imports TensorFlow."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AMD processors
    _keep_freed_memory()
    from cxr_daemon.inference.keras_runtime import has_gpu, limit_threads

    limit_threads(threads)
    console.print(f"Training on the {'GPU' if has_gpu() else 'CPU'}")


def _keep_freed_memory() -> None:
    """glibc hands every large tensor back to the kernel, so each step would fault all its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


def dtype_policy() -> str:
    """Choose bfloat16 where the processor has it, which nearly doubles the speed of convolutions."""
    cpuinfo = Path("/proc/cpuinfo")
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text():
        return "mixed_bfloat16"
    return "float32"
