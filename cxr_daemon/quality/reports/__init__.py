"""Labels from the text of radiologists' reports, made by rules whose phrases are data."""

from cxr_daemon.quality.reports.labeller import Labeller, ReportLabels
from cxr_daemon.quality.reports.statements import Presence

__all__ = ["Labeller", "Presence", "ReportLabels"]
