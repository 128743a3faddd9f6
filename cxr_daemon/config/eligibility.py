"""Which images are meant for us, by their headers."""

from typing import Literal

from pydantic import Field

from cxr_daemon.config.base import Section

_CHEST = (
    "chest thorax torax torace lung lungs lunge longen pulmon poumon poumons cxr klatka brustkorb brostkorg hrudnik "
    "mellkas gogus akciger keuhkot heart mediastinum грудная огк 胸部 흉부"
)
_ELSEWHERE = (
    "abdomen abdomenpelvis ankle arm becken bassin breast calcaneus clavicle coccyx cspine ctspine elbow extremity "
    "face femur finger foot forearm fuss hand head hip humerus jaw knee knie kub leg lspine lsspine mandible maxilla "
    "neck orbit patella pelvis rib ribs scapula schulter shoulder sinus skull spine sspine sternum teeth thigh thumb "
    "tibia tlspine tmj toe tspine wholebody wrist zygoma"
)
_OTHER_VIEWS = "ll rl lat lateral laterale seitlich profil perfil lld rld llo rlo lao rao lpo rpo obl oblique decubitus"


class Eligibility(Section):
    """Words match whole, whatever their case and accents. An absent or unknown value leaves it to the pixels."""

    modalities: list[str] = ["CR", "DX", "DR", "XR", "RG", "OT", "SC"]
    """Other modalities are ignored."""
    body_parts: list[str] = _CHEST.split()
    """A body part with one of these words is ours, whatever else it says."""
    other_body_parts: list[str] = _ELSEWHERE.split()
    """Otherwise, a body part with one of these words is ignored."""
    views: list[str] = ["pa", "ap", "frontal", "face"]
    """A view or series description with one of these words is ours, whatever else it says."""
    other_views: list[str] = _OTHER_VIEWS.split()
    """Otherwise, a view with one of these words is ignored. So is such a series description, if the pixels agree."""
    excluded_descriptions: list[str] = ["phantom", "dose report"]
    """An image whose study or series description holds one of these phrases is ignored."""
    derived_descriptions: list[str] = ["bone suppression", "bone suppressed"]
    """An image that is marked as derived, and whose series description holds one of these phrases, is ignored."""
    min_age: float = Field(0, ge=0)
    """Younger patients, in years, are ignored."""
    max_age: float | None = Field(None, gt=0)
    """Older patients are ignored."""
    max_study_age_days: int | None = Field(None, ge=1)
    """Older studies are ignored. Set it where a PACS forwards the priors that it fetches."""
    prior_after_days: int | None = Field(7, ge=1)
    """A study this old is a prior, and ignored, if a study of the patient from within that time has reached us."""
    report_as_not_analysed: list[Literal["age", "old_study"]] = []
    """Report the images that `min_age` and `max_age`, or `max_study_age_days`, exclude, in place of ignoring them."""
