"""Fetching and scoring a pilot's studies."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.thresholds import Traits, traits_of
from cxr_daemon.domain.verdict import Outcome
from cxr_daemon.errors import StoreError
from cxr_daemon.pipeline.configured_threshold import for_command
from cxr_daemon.pipeline.files import FileAnalyser, Result
from cxr_daemon.pipeline.models import live_bundle
from cxr_daemon.quality.past_images import of_any_age, review_link, save_for_review
from cxr_daemon.quality.pilot.progress import Progress, ScoredStudy, digest, open_progress
from cxr_daemon.quality.pilot.sources import Source
from cxr_daemon.quality.pilot.table import Entry
from cxr_daemon.quality.pilot.times import read_time
from cxr_daemon.quality.validation.cases import Case, combined, scoring_of
from cxr_daemon.quality.validation.report import Unused
from cxr_daemon.retrieval.client import ArchiveUnavailable, RetrievalFailed

_SCRATCH = ".fetched"


@contextlib.contextmanager
def open_pilot(config: Config, source: Source, out: Path) -> Iterator["Pilot"]:
    """Start a pilot in a folder, or resume the one that is there."""
    os.umask(0o077)  # the folder holds patients' images for a while
    try:
        out.mkdir(parents=True, exist_ok=True)
        with open_progress(out) as progress:
            yield Pilot(config, source, out, progress)
    except OSError as error:
        raise StoreError(f"cannot write to {out}: {error.strerror}") from error


class Pilot:
    def __init__(self, config: Config, source: Source, out: Path, progress: Progress) -> None:
        self.config = of_any_age(config)
        self.source = source
        self.out = out
        self.progress = progress
        self.unused: list[Unused] = []
        bundle = live_bundle(config.model)
        settings = (for_command(config, bundle).rules, config.model.threshold, config.eligibility, config.limits)
        self._settings = digest(bundle.id, repr(settings))
        self._entries: dict[Path, Entry] = {}
        """The entry of each file that has been fetched and is not yet scored."""

    def remaining(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entry for entry in entries if self._key(entry) not in self.progress.studies]

    def score(self, entries: Sequence[Entry]) -> Iterator[None]:
        """Score studies in turn, and yield after each. One study is fetched at a time, and none is kept."""
        shutil.rmtree(self.out / _SCRATCH, ignore_errors=True)
        if not entries:
            return
        try:
            with FileAnalyser(len(entries)) as analyser:
                results = analyser.analyse(self.config, self._files(entries), self._traits)
                for number, own in itertools.groupby(results, lambda result: self._entries[result.path].number):
                    self._record(list(own), analyser)
                    shutil.rmtree(self.out / _SCRATCH / str(number), ignore_errors=True)
                    yield
        finally:
            shutil.rmtree(self.out / _SCRATCH, ignore_errors=True)

    def cases(self, entries: Sequence[Entry]) -> list[Case]:
        """Join the studies that are scored with the labels and times that the table gives now."""
        return [
            Case(
                number=entry.number,
                scoring=study.scoring,
                label=entry.label,
                traits=study.traits,
                patient=study.patient,
                arrived=entry.arrived or study.taken,
                reported=entry.reported,
                link=review_link(self.out, study.key),
                identity={"accession": entry.accession},
            )
            for entry in entries
            if (study := self.progress.studies.get(self._key(entry)))
        ]

    def _key(self, entry: Entry) -> str:
        return digest(entry.accession, entry.patient_class, self._settings)

    def _traits(self, path: Path, header: Header | None) -> Traits:
        return traits_of(header or Header(), self._entries[path].patient_class)

    def _files(self, entries: Sequence[Entry]) -> Iterator[Path]:
        claimed: set[Path] = set()
        for entry in entries:
            try:
                files = self.source.files(entry.accession, self.out / _SCRATCH / str(entry.number))
            except RetrievalFailed as error:
                self._pass_over(entry, str(error))
                continue
            except ArchiveUnavailable as error:
                raise ArchiveUnavailable(f"{error}. Run the same command again to resume") from error
            if not files:
                self._pass_over(entry, self._not_found(entry))
            elif claimed.intersection(files):
                self._pass_over(entry, "its images belong to an earlier row")
            else:
                claimed.update(files)
                self._entries |= dict.fromkeys(files, entry)
                yield from files

    def _not_found(self, entry: Entry) -> str:
        reason = f"{self.source.name} has no radiograph with this accession number"
        if entry.accession.isdigit() and not entry.accession.startswith("0"):
            return f"{reason}; a spreadsheet may have dropped its leading zeros"
        return reason

    def _record(self, results: list[Result], analyser: FileAnalyser) -> None:
        entry = self._entries[results[0].path]
        if len({result.header.patient_id for result in results if result.header and result.header.patient_id}) > 1:
            self._pass_over(entry, "several patients have a study with this accession number")
            return
        deciding, scoring = combined([scoring_of(result.model, result.verdict) for result in results])
        result = results[deciding]
        if scoring.outcome is Outcome.IGNORED:
            self._pass_over(entry, f"no image is for this model: {scoring.reason}")
            return
        key = self._key(entry)
        if entry.label and entry.label.abnormal and not scoring.flagged:
            save_for_review(analyser.decoders, result.path, self.out, key)
        header = result.header or Header()
        patient = digest(header.patient_id or entry.accession, header.issuer)[:4]
        self.progress.add(ScoredStudy(key, scoring, self._traits(result.path, header), patient, _taken(header)))

    def _pass_over(self, entry: Entry, reason: str) -> None:
        self.unused.append(Unused(entry.number, entry.accession, reason))


def _taken(header: Header) -> float | None:
    try:
        return read_time(f"{header.study_date}{header.study_time}{header.utc_offset}", day_first=False)
    except ValueError:
        return None
