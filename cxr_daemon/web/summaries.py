"""A study in brief: what a row of the worklist and the top of the study page say of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cxr_daemon.domain.orders import Image, summed_up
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
    is_hidden: bool
    """Whether blind mode keeps the result from this visitor."""

    @property
    def prior(self) -> Prior | None:
        """What the previous frontal showed."""
        if not (self.previous and self.previous.verdict):
            return None
        flagged = {finding.name: finding.flagged for finding in self.previous.verdict.findings}
        return Prior(self.previous.id, self.previous.header.study_date, flagged)

    @property
    def readers_differ(self) -> bool:
        answers = {(each.label, frozenset(filter(each.findings.get, each.findings))) for each in self.opinions}
        return len(answers) > 1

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
        summaries.append(Summary(entry, verdict, given, earlier.get(entry.study.id), is_hidden))
    return summaries


def summary_of(visitor: Visitor, study_id: int) -> Summary | None:
    """Sum up one study. Returns None if there is no such study, or none of its results stands."""
    return next(iter(summarise(visitor, worklist.entries_of(visitor.site.database, [study_id]))), None)
