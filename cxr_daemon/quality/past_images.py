"""What `pilot` and `validate` share when they score images from the past."""

import contextlib
from pathlib import Path

from PIL import Image

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import UnusableImage
from cxr_daemon.imaging.decoders import DecoderPool

MISSED = "missed"
_REVIEW_SIDE = 1024


def of_any_age(config: Config) -> Config:
    """Lift the limits on a study's age, which are there to keep old studies from being reported."""
    eligibility = config.eligibility.model_copy(update={"max_study_age_days": None, "prior_after_days": None})
    return config.model_copy(update={"eligibility": eligibility})


def save_for_review(decoders: DecoderPool, image: Path, out: Path, name: str) -> None:
    """Keep the picture of a missed case, without its header, for the page to link to."""
    with contextlib.suppress(UnusableImage):
        picture = Image.fromarray(decoders.load(image, _REVIEW_SIDE))
        (out / MISSED).mkdir(parents=True, exist_ok=True)
        picture.save(out / MISSED / f"{name}.jpg", quality=92)


def review_link(out: Path, name: str) -> str | None:
    link = f"{MISSED}/{name}.jpg"
    if (out / link).exists():
        return link
    return None
