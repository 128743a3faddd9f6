"""Chest X-ray triage: DICOM in, Structured Reports and HL7 out."""

import os

__version__ = "0.3.1"

# These libraries report home unless told otherwise before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # else Ray copies the working folder to the cluster
