"""From a picture to a verdict. No model runtime is imported until an engine opens."""

from cxr_daemon.inference.analyser import Analyser, Context
from cxr_daemon.inference.bundle import DEFAULT_BUNDLE, Bundle

__all__ = ["DEFAULT_BUNDLE", "Analyser", "Bundle", "Context"]
