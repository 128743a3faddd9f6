"""Lists all studies of a day, also from an archive that caps its answers, openly or not.

An archive's cap is at least as large as the longest answer that it has given, so any shorter answer is whole. One that
may be capped is asked for again in parts: by Study Time, and where that fails by the last digits of an identifier.
"""

import itertools
import string
from collections.abc import Callable
from datetime import date, time

from pydicom.dataset import Dataset

from cxr_daemon.intake.header import header_of, text_of
from cxr_daemon.retrieval.client import Answers, Keys, RetrievalFailed

_WHOLE_DAY = range(24 * 3600)
_SHORTEST_REFUSED_SPAN = 3600
_LEAST_SILENT_CAP = 5
_MAX_DIGITS = 4

Studies = dict[str, Dataset]


class DaySearch:
    def __init__(self, find_studies: Callable[[Keys], Answers]) -> None:
        self._find_studies = find_studies
        self._longest_answer = 0
        self._has_cap = False
        self._has_doubt = False

    def studies_on(self, day: date) -> Answers:
        """Return the day's studies. They count as capped if the archive has a cap that could not be got around."""
        self._has_doubt = False
        studies = self._search({"StudyDate": f"{day:%Y%m%d}"}, _WHOLE_DAY)
        return Answers(list(studies.values()), is_capped=self._has_cap and self._has_doubt)

    def _search(self, keys: Keys, seconds: range) -> Studies:
        try:
            answers = self._find_studies({**keys, **_time_key(seconds)})
        except RetrievalFailed:  # some archives refuse a query that has too many matches
            if len(seconds) <= _SHORTEST_REFUSED_SPAN:
                raise
            half = len(seconds) // 2
            return self._search(keys, seconds[:half]) | self._search(keys, seconds[half:])
        studies = {text_of(match, "StudyInstanceUID"): match for match in answers.matches}
        self._has_cap |= answers.is_capped
        self._longest_answer = max(self._longest_answer, len(answers.matches))
        if not answers.is_capped and len(answers.matches) < max(self._longest_answer, _LEAST_SILENT_CAP):
            return studies
        in_parts: Studies = {}
        for part_keys, part_seconds in self._parts(keys, seconds, answers.matches):
            in_parts |= self._search(part_keys, part_seconds)
        self._has_cap |= bool(in_parts.keys() - studies.keys())
        self._has_doubt |= bool(studies.keys() - in_parts.keys())
        return studies | in_parts

    def _parts(self, keys: Keys, seconds: range, matches: list[Dataset]) -> list[tuple[Keys, range]]:
        """Split a query into narrower ones, by a key that these matches show the archive to have and to heed."""
        times = sorted(map(_second_of_day, matches))
        if len(seconds) > 1 and all(second in seconds for second in times):
            middle = times[len(times) // 2]
            edges = [seconds.start, middle, middle + 1, seconds.stop]
            return [(keys, range(start, stop)) for start, stop in itertools.pairwise(edges) if start < stop]
        for keyword in ("AccessionNumber", "PatientID"):
            ending = keys.get(keyword, "*")[1:]
            values = [text_of(match, keyword) for match in matches]
            if len(ending) < _MAX_DIGITS and all(_has_digit_before(ending, value) for value in values):
                return [({**keys, keyword: f"*{digit}{ending}"}, seconds) for digit in string.digits]
        return []


def _has_digit_before(ending: str, value: str) -> bool:
    return value.endswith(ending) and value.removesuffix(ending)[-1:] in tuple(string.digits)


def _time_key(seconds: range) -> Keys:
    if seconds == _WHOLE_DAY:
        return {}
    first, last = (f"{s // 3600:02}{s // 60 % 60:02}{s % 60:02}" for s in (seconds[0], seconds[-1]))
    return {"StudyTime": f"{first}-{last}.999999"}


def _second_of_day(match: Dataset) -> int:
    """Return the study's time, or -1 if it has none."""
    written = header_of(match).study_time
    if not written:
        return -1
    clock = time.fromisoformat(written)
    return 3600 * clock.hour + 60 * clock.minute + clock.second
