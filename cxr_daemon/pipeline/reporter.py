"""Who is told what about a result: resends, corrections and the study rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cxr_daemon import reporting
from cxr_daemon.config.destinations import BaseDestination, DocumentDestination
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.records import Image, Report, severity
from cxr_daemon.domain.verdict import Picture, Verdict
from cxr_daemon.pipeline.thumbprint import alike
from cxr_daemon.store.database import Database
from cxr_daemon.store.ledger import Ledger, Study, settle


class Reporter:
    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config

    def settle(self, job: Any, image: Image, picture: Callable[[], Picture | None]) -> tuple[str, list[Image]]:
        """Store an image's verdict with its messages.

        Returns "recorded", "resend" or "lapsed" (the job is no longer ours), and the images that it withdrew.
        """
        report = Report(image.header, _verdict(image))
        documents = {
            destination.name: reporting.messages(report, destination, picture)
            for destination in self._config.destinations
            if isinstance(destination, DocumentDestination) and self._sends(destination, image)
        }
        with settle(self._database, job) as ledger:
            if ledger is None:
                return "lapsed", []
            study = ledger.study(image)
            image = replace(image, study_id=study.id, report_id=report.id, sent_to=tuple(documents))
            copies = [other for other in ledger.same_uid(image.header) if alike(other.thumbprint, image.thumbprint)]
            wrong = [other for other in copies if not _same_identity(other, image)]
            known = any(_severity(other) >= _severity(image) for other in copies if other not in wrong)
            if wrong if job.repeat else known:  # a repeat must not undo a correction that overtook it
                ledger.discard(image)
                return "resend", []
            for other in wrong:
                self._withdraw(ledger, other, study)
            standing = ledger.standing(study) if study.state else []
            ledger.record(image)
            self._announce(ledger, study, [*standing, image], image, report)
            for name, messages in documents.items():
                ledger.send(image, name, messages)
        return "recorded", wrong

    def _sends(self, destination: BaseDestination, image: Image) -> bool:
        return not self._config.shadow and destination.wants(image.caller, _verdict(image).outcome)

    def _announce(
        self, ledger: Ledger, study: Study, standing: list[Image], cause: Image, report: Report | None = None
    ) -> None:
        """Tell each destination the study's state, if that is higher than what it was last told."""
        for destination in self._config.destinations:
            if isinstance(destination, DocumentDestination):
                continue
            top = _deciding([image for image in standing if self._sends(destination, image)])
            if top and _severity(top) > severity(study.announced.get(destination.name)):
                told = report if report and top is cause else Report(top.header, _verdict(top))
                ledger.send(top, destination.name, reporting.messages(told, destination))
                study.announced[destination.name] = _verdict(top).outcome
        ledger.save(study, _deciding(standing))

    def _withdraw(self, ledger: Ledger, wrong: Image, right: Study) -> None:
        """Take back whatever rested on an image that has come again under another identity."""
        ledger.withdraw(wrong)
        study = right if wrong.study_id == right.id else ledger.study(wrong)
        standing = ledger.standing(study)
        report = Report(wrong.header, _verdict(wrong), withdraws=wrong.report_id)
        for destination in self._config.destinations:
            left = max(
                (_severity(image) for image in standing if destination.wants(image.caller, _verdict(image).outcome)),
                default=0,
            )
            fallen = severity(study.announced.get(destination.name)) > left
            # Within one order, the corrected result itself replaces the old one.
            if destination.name in wrong.sent_to or (fallen and study is not right):
                ledger.send(wrong, destination.name, reporting.messages(report, destination))
            if fallen:
                del study.announced[destination.name]
        if study is not right:
            self._announce(ledger, study, standing, wrong)


def _verdict(image: Image) -> Verdict:
    assert image.verdict
    return image.verdict


def _severity(image: Image) -> int:
    return severity(_verdict(image).outcome)


def _deciding(images: list[Image]) -> Image | None:
    return max(images, key=lambda image: (_severity(image), _verdict(image).score or 0), default=None)


def _same_identity(earlier: Image, image: Image) -> bool:
    """A detail that one copy merely lacks, as a PACS fills it in or strips it, is no correction."""
    pairs = zip(earlier.header.demographics, image.header.demographics, strict=True)
    return earlier.study_id == image.study_id and all(a == b or not (a and b) for a, b in pairs)
