"""The questions that we put to the archive, whichever protocol it speaks."""

import re
import shutil
import uuid
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import BinaryIO, Self

from pydicom.dataset import Dataset

from cxr_daemon.config.archive import DicomArchive
from cxr_daemon.config.settings import Config
from cxr_daemon.domain.records import Header
from cxr_daemon.errors import ConfigError, UnusableImage
from cxr_daemon.imaging.dicomfile import read_header
from cxr_daemon.intake.eligibility import RADIOGRAPHS, may_be_for_us
from cxr_daemon.intake.header import header_of, text_of
from cxr_daemon.retrieval.client import Answers, Client, Keys, Level, OnFile, RetrievalFailed, Scratch
from cxr_daemon.retrieval.day_search import DaySearch
from cxr_daemon.retrieval.dimse import RETRIEVED_CLASSES, DimseClient

# The keys that every archive must return (PS3.4 C.6.2.1), and those that it may lack or even refuse.
_REQUIRED = {
    "STUDY": ("StudyInstanceUID", "StudyDate", "StudyTime", "AccessionNumber", "PatientID", "PatientName"),
    "SERIES": ("SeriesInstanceUID", "Modality"),
    "IMAGE": ("SOPInstanceUID",),
}
_OPTIONAL = {
    "STUDY": ("ModalitiesInStudy", "NumberOfStudyRelatedInstances", "IssuerOfPatientID", "PatientBirthDate"),
    "SERIES": ("BodyPartExamined", "Manufacturer"),
    "IMAGE": ("SOPClassUID",),
}
_KEY_OBJECTS = "KO"


@dataclass(frozen=True)
class ArchivedStudy:
    """A study as the archive lists it."""

    header: Header
    """Holds the study's UID, date, time and accession number, and its patient."""
    modalities: tuple[str, ...]
    object_count: int | None
    """This and the modalities are empty if the archive does not tell them."""

    @property
    def started(self) -> datetime | None:
        """The study's date and time, in the archive's zone. Without a time it is the end of that day."""
        return start_of(self.header, unknown_time=time.max)


def start_of(header: Header, unknown_time: time) -> datetime | None:
    if not header.study_date:
        return None
    clock = unknown_time
    if header.study_time:
        clock = time.fromisoformat(header.study_time)
    return datetime.combine(date.fromisoformat(header.study_date), clock)


class Archive:
    """The configured archive, for one thread. Its methods raise ArchiveUnavailable or RetrievalFailed."""

    def __init__(self, config: Config) -> None:
        if config.archive is None:
            raise ConfigError("this needs an [archive] section in the configuration")
        self.client: Client
        if isinstance(config.archive, DicomArchive):
            self.client = DimseClient(config.archive, config.listener)
        else:
            from cxr_daemon.retrieval.dicomweb import DicomwebClient  # httpx loads only where it is needed

            self.client = DicomwebClient(config.archive)
        self._config = config
        self._refusing_optional_keys: set[Level] = set()
        self._days = DaySearch(lambda keys: self._find("STUDY", keys))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def studies_with_accession(self, accession: str) -> list[ArchivedStudy]:
        return [study for study in self._studies("AccessionNumber", accession) if study.header.accession == accession]

    def studies_of_patient(self, patient_id: str) -> list[ArchivedStudy]:
        return [study for study in self._studies("PatientID", patient_id) if study.header.patient_id == patient_id]

    def studies_since(self, start: datetime) -> tuple[list[ArchivedStudy], bool]:
        """Return the studies since a local time, newest first, and False if the archive's cap may hide some."""
        found: dict[str, ArchivedStudy] = {}
        is_complete, day = True, start.date()
        while day <= date.today() + timedelta(1):  # a device's clock may be ahead of ours
            answers = self._days.studies_on(day)
            is_complete &= not answers.is_capped
            found |= {study.header.study_uid: study for study in _as_studies(answers)}
            day += timedelta(1)
        recent = [study for study in found.values() if (study.started or start) >= start]
        return sorted(recent, key=lambda study: study.started or start, reverse=True), is_complete

    def may_have_radiographs(self, study: ArchivedStudy) -> bool:
        """Tell by the study's modalities, without a further query."""
        return any(may_be_for_us(Header(modality=each), self._config.eligibility) for each in study.modalities or [""])

    def radiographs(self, study: ArchivedStudy, with_notes: bool = False) -> list[Header]:
        """List a study's objects that may be chest radiographs and, if asked, the key object notes beside them.

        An entry without a SOP Instance UID stands for a whole series, whose images the archive does not list.
        """
        if not self.may_have_radiographs(study):
            return []
        study_uid, rules = study.header.study_uid, self._config.eligibility
        answers = self._find("SERIES", {"StudyInstanceUID": study_uid})
        listed = [
            replace(header_of(match), study_uid=study_uid, sop_instance_uid="", sop_class_uid="")
            for match in _having("SeriesInstanceUID", answers)
        ]
        wanted = [series for series in listed if may_be_for_us(series, rules)]
        if wanted and with_notes:
            wanted += [series for series in listed if series.modality == _KEY_OBJECTS]
        return [image for series in wanted for image in self._images(series)]

    def retrieve(self, image: Header, scratch_folder: Path, on_file: OnFile) -> None:
        """Retrieve an entry of `radiographs`. An object of another study is refused."""

        def if_asked_for(file: BinaryIO) -> None:
            try:
                study_uid = text_of(read_header(file)[0], "StudyInstanceUID")
            except UnusableImage as error:
                raise RetrievalFailed(f"the archive sent an unusable object: {error.reason}") from error
            if study_uid != image.study_uid:
                raise RetrievalFailed("the archive sent an object of another study")
            file.seek(0)
            on_file(file)

        scratch = Scratch(scratch_folder, self._config.limits.max_object_mb)
        self.client.retrieve(*retrieve_keys(image), scratch, if_asked_for)

    def download(self, study: ArchivedStudy, folder: Path) -> list[Path]:
        """Retrieve a study's radiographs into an existing folder, under random names. After a failure none is left."""
        paths: list[Path] = []

        def save(file: BinaryIO) -> None:
            paths.append(folder / f"{uuid.uuid4().hex}.dcm")
            with paths[-1].open("xb") as copy:
                shutil.copyfileobj(file, copy, 1 << 20)

        try:
            for image in self.radiographs(study):
                if image.sop_class_uid in ("", *RADIOGRAPHS):
                    self.retrieve(image, folder, save)
        except BaseException:
            for path in paths:
                path.unlink(missing_ok=True)
            raise
        return paths

    def _studies(self, keyword: str, value: str) -> list[ArchivedStudy]:
        if not value.strip("*? "):
            return []  # it would match every study
        studies = _as_studies(self._find("STUDY", {keyword: value}))
        pattern = re.sub(r"[^A-Za-z0-9._-]+", "*", value)
        if not studies and pattern not in (value, "*"):  # archives garble other characters in a query
            return _as_studies(self._find("STUDY", {keyword: pattern}))
        return studies

    def _images(self, series: Header) -> list[Header]:
        try:
            answers = self._find("IMAGE", retrieve_keys(series)[1])
        except RetrievalFailed:
            return [series]
        images = [
            replace(series, sop_instance_uid=listed.sop_instance_uid, sop_class_uid=listed.sop_class_uid)
            for listed in map(header_of, _having("SOPInstanceUID", answers))
        ]
        if answers.is_capped or not images:
            return [series]
        return [image for image in images if image.sop_class_uid in ("", *RETRIEVED_CLASSES)]

    def _find(self, level: Level, keys: Keys) -> Answers:
        required = dict.fromkeys(_REQUIRED[level], "") | dict(keys)
        if level in self._refusing_optional_keys:
            return self.client.find(level, required)
        try:
            return self.client.find(level, dict.fromkeys(_OPTIONAL[level], "") | required)
        except RetrievalFailed:
            answers = self.client.find(level, required)
            self._refusing_optional_keys.add(level)
            return answers


def retrieve_keys(image: Header) -> tuple[Level, Keys]:
    keys = {"StudyInstanceUID": image.study_uid, "SeriesInstanceUID": image.series_uid}
    if image.sop_instance_uid:
        return "IMAGE", keys | {"SOPInstanceUID": image.sop_instance_uid}
    return "SERIES", keys


def _having(keyword: str, answers: Answers) -> list[Dataset]:
    """Return the matches that have this UID, each once."""
    return list({text_of(match, keyword): match for match in answers.matches if text_of(match, keyword)}.values())


def _as_studies(answers: Answers) -> list[ArchivedStudy]:
    studies = []
    for match in _having("StudyInstanceUID", answers):
        header = header_of(match)
        modalities = tuple(filter(None, text_of(match, "ModalitiesInStudy").split("\\")))
        count = text_of(match, "NumberOfStudyRelatedInstances")
        studies.append(ArchivedStudy(header, modalities, int(count) if count.isdecimal() else None))
    return studies
