"""What was concluded about one image: the record that inference hands to every later stage."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from cxr_daemon.domain.findings import Finding, FindingName, Side

NORMAL = "normal"
UNSPECIFIED = "other_abnormal"
"""The class of an abnormal chest that is given no other."""

Picture = NDArray[np.uint8]
"""An image as a viewer shows it: two dimensions, grey, bones bright, any size and aspect."""


class Outcome(StrEnum):
    FLAGGED = "flagged"
    NOT_FLAGGED = "not_flagged"
    NOT_ANALYSED = "not_analysed"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str | None = None
    """Why there are no scores, as a phrase for people."""
    reason_code: str | None = None
    """The same as a stable name, for counting."""
    model: str | None = None
    """The bundle, as `name/version`."""
    score: float | None = None
    threshold: float | None = None
    threshold_rule: str | None = None
    """The name of the site's rule that gave the threshold, if one did."""
    label: str | None = None
    """The suspected class; None unless flagged."""
    probabilities: dict[str, float] | None = None
    member_scores: dict[str, float] | None = None
    activation: Picture | None = field(default=None, compare=False, repr=False)
    """A small class activation map that covers the whole picture as it was given; None unless flagged."""
    features: dict[str, float] | None = None
    """A few numbers that describe the picture's source and processing, for drift detection."""
    findings: tuple[Finding, ...] = ()
    """An entry for each finding that the bundle reports, flagged or not."""

    @property
    def flagged_findings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.flagged)

    @property
    def flagged_sides(self) -> frozenset[tuple[FindingName, Side]]:
        """Each flagged finding, once for each side that it is known to lie on."""
        return frozenset((finding.name, side) for finding in self.flagged_findings for side in finding.sides)
