"""From the members' maps to findings, each with its score and, if it is flagged, its regions."""

from collections.abc import Mapping, Sequence

import numpy as np

from cxr_daemon.domain.findings import CATALOGUE, Finding, FindingName, Region
from cxr_daemon.inference import scoring
from cxr_daemon.inference.manifest import Manifest, Network
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.regions import GRID, Anatomy, central_region, lung_regions
from cxr_daemon.inference.views import frame_around, placed

Outputs = Mapping[str, Array]


def find_findings(manifest: Manifest, outputs: Outputs, flagged: bool, anatomy: Anatomy) -> tuple[Finding, ...]:
    """Score each finding that the bundle reports. It can be flagged only if the image is."""
    findings = []
    for name, settings in manifest.findings.items():
        score = float(scoring.calibrated(finding_odds(manifest.members, outputs, name), settings))
        if flagged and score >= settings.threshold:
            findings.append(Finding(name, score, settings.threshold, True, _regions(manifest, outputs, name, anatomy)))
        else:
            findings.append(Finding(name, score, settings.threshold, False))
    return tuple(findings)


def finding_odds(members: Sequence[Network], outputs: Outputs, name: FindingName) -> Array:
    """Give the members' mean log-odds of a finding, for one picture or for a batch."""
    return np.mean([scoring.pooled(_map_of(member, outputs, name)[..., None])[..., 0] for member in members], axis=0)


def _map_of(member: Network, outputs: Outputs, name: FindingName) -> Array:
    return outputs[f"{member.name}/maps"][..., 1 + (member.findings or ()).index(name)]


def _regions(manifest: Manifest, outputs: Outputs, name: FindingName, anatomy: Anatomy) -> tuple[Region, ...]:
    heat = np.zeros((GRID, GRID), np.float32)
    for member in manifest.members:
        heat += placed(scoring.sigmoid(_map_of(member, outputs, name)), frame_around(member.view, anatomy.lungs), GRID)
    if CATALOGUE[name].has_side:
        return lung_regions(heat, anatomy)
    return central_region(heat, anatomy)
