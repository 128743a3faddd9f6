"""A study in brief: what a row of the worklist and the top of the study page say of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cxr_daemon.domain.orders import Image, as_prior, summed_up
from cxr_daemon.domain.records import Prior
from cxr_daemon.domain.verdict import Verdict
from cxr_daemon.store import images, opinions, previous, worklist
from cxr_daemon.store.opinions import Opinion
from cxr_daemon.store.worklist import Entry
from cxr_daemon.web.site import Visitor


@dataclass(frozen=True)
class Summary:
    entry: Entry
    verdict: Verdict
    """The deciding image's, with the findings that only the study's other images flag."""
    opinions: list[Opinion]
    """The opinions on the standing result of the deciding image."""
    previous: Image | None
    """The patient's previous frontal."""
    prior: Prior | None
    """What that frontal showed. Blind mode does not say, since the reader may yet have to judge it."""
    is_hidden: bool
    """Whether blind mode keeps the result from this visitor."""

    @property
    def readers_differ(self) -> bool:
        """Whether two readers give different classes, or say opposite things of a finding."""
        statements = {statement for opinion in self.opinions for statement in opinion.findings.items()}
        is_disputed = any((name, not is_present) in statements for name, is_present in statements)
        return is_disputed or len({opinion.label for opinion in self.opinions}) > 1

    def opinion_of(self, user_name: str) -> Opinion | None:
        return next((opinion for opinion in self.opinions if opinion.user_name == user_name), None)


def summarise(visitor: Visitor, entries: Sequence[Entry]) -> list[Summary]:
    """Sum up some studies, with a few queries for all of them together."""
    database = visitor.site.database
    deciding = {entry.image.id for entry in entries}
    others, judged = defaultdict(list), defaultdict(list)
    for image in images.of_studies(database, [entry.study.id for entry in entries if entry.study.findings]):
        if image.stands and image.id not in deciding:
            others[image.study_id].append(image)
    for opinion in opinions.on_images(database, deciding):
        judged[opinion.result_id].append(opinion)
    earlier = previous.of_entries(database, entries)
    summaries = []
    for entry in entries:
        verdict = summed_up([entry.image, *others[entry.study.id]])
        given = judged[entry.image.result_id or 0]
        has_judged = any(opinion.user_name == visitor.name for opinion in given)
        is_hidden = visitor.is_blind and verdict.score is not None and not has_judged
        film, prior = earlier.get(entry.study.id), None
        if film and not visitor.is_blind:
            prior = _what_it_showed(film, entry.image)
        summaries.append(Summary(entry, verdict, given, film, prior, is_hidden))
    return summaries


def _what_it_showed(film: Image, current: Image) -> Prior:
    """Say what a previous frontal showed, as the RIS was told if it was. The film may have a newer result since."""
    if current.prior and current.prior.image_id == film.id:
        return current.prior
    return as_prior(film)


def summary_of(visitor: Visitor, study_id: int) -> Summary | None:
    """Sum up one study. Returns None if there is no such study, or none of its results stands."""
    return next(iter(summarise(visitor, worklist.entries_of(visitor.site.database, [study_id]))), None)
