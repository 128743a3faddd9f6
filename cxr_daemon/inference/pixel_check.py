"""What the pixel check's outputs say: whether to refuse a picture, where its chest is, and which way round."""

from cxr_daemon.domain.findings import Side
from cxr_daemon.inference.manifest import CHECK_CLASSES
from cxr_daemon.inference.pixels import Array, Box
from cxr_daemon.inference.scoring import softmax
from cxr_daemon.inference.views import lung_box

_SMALL_LUNGS = 0.2
"""Lungs whose box fills less of the picture than this are looked at again, more closely."""
_CHEST_AROUND_LUNGS = 1.55
_SURE_OF_ORIENTATION = 0.95


class PixelCheck:
    def __init__(self, logits: Array, lungs: Array) -> None:
        self._chances = dict(zip(CHECK_CLASSES, softmax(logits).tolist(), strict=False))
        self.lungs = lung_box(lungs)
        self._has_lungs = lungs.max() >= 0.5
        self._usual = self._chances.pop("frontal_chest")
        self._mirrored = self._chances.pop("mirrored", 0.0)

    def refusal(self, frontal_threshold: float) -> str | None:
        """Name the likeliest fault, unless the picture is probably enough a whole, upright frontal chest."""
        if self._usual + self._mirrored >= frontal_threshold:
            return None
        return max(self._chances, key=self._chances.__getitem__)

    def small_chest(self) -> Box | None:
        """Give the box of a chest that fills little of the picture, as in a screenshot or on a wide field."""
        if not self._has_lungs or self.lungs.width * self.lungs.height >= _SMALL_LUNGS:
            return None
        return self.lungs.grown(_CHEST_AROUND_LUNGS)

    def side_at_left(self, patient_orientation: str) -> Side | None:
        """Say which of the patient's sides is at the picture's left, or None if that is in doubt.

        `patient_orientation` is the header's, whose first letter is the direction of a row. A chest that looks mirrored
        may have its heart on the right instead, so there the picture alone settles nothing.
        """
        usual = self._usual / (self._usual + self._mirrored + 1e-12)
        looks_usual, looks_mirrored = usual >= _SURE_OF_ORIENTATION, usual <= 1 - _SURE_OF_ORIENTATION
        row_direction = patient_orientation[:1].upper()
        if row_direction == "R":
            return None if looks_usual else Side.LEFT
        if looks_usual or (row_direction == "L" and not looks_mirrored):
            return Side.RIGHT
        return None
