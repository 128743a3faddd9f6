"""What a model runtime, such as ONNX Runtime or Keras, offers to an engine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Protocol

from cxr_daemon.inference.pixels import Array

Device = Literal["auto", "cpu", "cuda"]
Forward = Callable[[Array], Sequence[Array]]
"""One network: from (batch, size, size, 1) grey levels as floats, to its logits and its maps."""


class Runtime(Protocol):
    device: str

    def load(self, stem: Path) -> Forward:
        """Open the network whose files have this path, with their suffixes added."""
        ...
