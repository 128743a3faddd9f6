"""Queries and retrieval, against Orthanc and DCMTK."""

import contextlib
import fnmatch
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import imagecodecs
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_daemon.demo.archive import DemoArchive
from cxr_daemon.demo.receivers import free_port
from cxr_daemon.retrieval.archive import Archive
from cxr_daemon.retrieval.client import Answers, ArchiveUnavailable, RetrievalFailed
from cxr_daemon.retrieval.day_search import DaySearch
from tests.support.archives import dcmtk_archive, orthanc_archive, section, upload
from tests.support.bench import configuration
from tests.support.images import chest_pixels, compressed, image

WAYS = ["get", "move", "dicomweb"]
SMALL = chest_pixels(130, 130)
YESTERDAY = datetime.combine(date.today() - timedelta(1), datetime.min.time())


def in_study(first, pixels=SMALL, **attributes):
    shared = {keyword: first.get(keyword) for keyword in ("StudyInstanceUID", "PatientID", "AccessionNumber")}
    dataset = image(pixels, **attributes)
    dataset.update(shared)
    return dataset


FRONTAL = image(chest_pixels(1000, 1100), AccessionNumber="A-1", PatientID="P-1", StudyDate="20200202")
PACKED = compressed(in_study(FRONTAL), uid.JPEGLSLossless, imagecodecs.jpegls_encode(SMALL))
OTHERS = [
    in_study(FRONTAL, SOPClassUID=uid.CTImageStorage, Modality="CT"),
    in_study(FRONTAL, BodyPartExamined="KNEE"),
    image(SMALL, AccessionNumber="A-10", PatientID="P-1", StudyDate="20190101"),
    image(SMALL, AccessionNumber="Ä-2", SpecificCharacterSet="ISO_IR 100", StudyDate="20190101"),
]
TIMES = [f"{hour:02}3000" for hour in range(12)] + ["140000.5"] * 10 + ["15", "2359"]
MANY = [image(SMALL, StudyDate=f"{YESTERDAY:%Y%m%d}", StudyTime=time) for time in TIMES]


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with orthanc_archive(tmp_path_factory.mktemp("orthanc"), LimitFindResults=7) as server:
        upload(server, FRONTAL, PACKED, *OTHERS, *MANY)
        yield server


def opened(settings, **more):
    return Archive(configuration(archive=settings, **more))


@pytest.mark.parametrize("way", WAYS)
def test_a_study_is_fetched_as_it_is_stored_and_without_its_other_objects(pacs, way, tmp_path):
    with opened(pacs.sections[way]) as archive:
        (study,) = archive.studies_with_accession("A-1")
        assert (study.header.patient_id, study.object_count) == ("P-1", 4)
        for _ in range(2):
            found = {each.SOPInstanceUID: each for each in map(pydicom.dcmread, archive.download(study, tmp_path))}
            assert {key: each.PixelData for key, each in found.items()} == {
                each.SOPInstanceUID: each.PixelData for each in (FRONTAL, PACKED)
            }
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("way", ["get", "dicomweb"])
def test_an_identifier_is_matched_exactly(pacs, way):
    with opened(pacs.sections[way]) as archive:
        assert [len(archive.studies_with_accession(each)) for each in ("Ä-2", "A-*", "*", "", "A-2")] == [1, 0, 0, 0, 0]
        assert {study.header.accession for study in archive.studies_of_patient("P-1")} == {"A-1", "A-10"}


@pytest.mark.parametrize("way", ["get", "dicomweb"])
def test_an_archive_that_caps_its_answers_is_listed_whole(pacs, way):
    with opened(pacs.sections[way]) as archive:
        studies, is_complete = archive.studies_since(YESTERDAY + timedelta(hours=2))
    assert {study.header.study_uid for study in studies} == {each.StudyInstanceUID for each in MANY[2:]}
    assert is_complete


@pytest.mark.parametrize("way", WAYS)
def test_an_object_over_the_limit_fails_its_study_alone(pacs, way, tmp_path):
    with opened(pacs.sections[way], limits={"max_object_mb": 1}) as archive:
        with pytest.raises(RetrievalFailed, match="over the limit of 1 MB"):
            archive.download(*archive.studies_with_accession("A-1"), tmp_path)
        assert not list(tmp_path.iterdir())
        assert len(archive.download(*archive.studies_with_accession("A-10"), tmp_path)) == 1


def test_an_archive_that_cannot_be_used_says_why(pacs, tmp_path):
    cases = {
        "cannot connect": section(free_port()),
        "AE title allowed": pacs.sections["get"] | {"calling_ae_title": "STRANGER"},
        "refused": {"kind": "dicomweb", "url": f"http://127.0.0.1:{free_port()}"},
    }
    for message, settings in cases.items():
        with opened(settings) as archive, pytest.raises(ArchiveUnavailable, match=message):
            archive.studies_with_accession("A-1")


def test_dcmtks_archive_with_and_without_c_get(tmp_path):
    move_port, datasets = free_port(), [FRONTAL, OTHERS[0]]

    def fetched(port, **more):
        with opened(section(port, **more)) as archive:
            (study,) = archive.studies_with_accession("A-1")
            return [pydicom.dcmread(path).PixelData for path in archive.download(study, tmp_path)]

    with dcmtk_archive(tmp_path / "get", datasets, {}) as port:
        assert fetched(port) == [FRONTAL.PixelData]
    with dcmtk_archive(tmp_path / "move", datasets, {"CXRAI_MOVE": move_port}, "--disable-get") as port:
        assert fetched(port, move_port=move_port) == [FRONTAL.PixelData]
        with pytest.raises(ArchiveUnavailable, match=r"set archive\.move_port"):
            fetched(port)
        with pytest.raises(ArchiveUnavailable, match="does not know the C-MOVE destination OTHER"):
            fetched(port, move_port=move_port, move_ae_title="OTHER")


def listed(number, time, accession):
    match = Dataset()
    match.StudyInstanceUID, match.StudyTime, match.AccessionNumber = f"1.{number}", time, accession
    return match


def capping(studies, cap, says_so, heeds_time):
    def find(keys):
        first, _, last = keys.get("StudyTime", "").partition("-")
        matches = [
            study for study in studies if fnmatch.fnmatch(study.AccessionNumber, keys.get("AccessionNumber", "*"))
        ]
        if heeds_time and first:
            matches = [study for study in matches if first <= study.StudyTime <= last]
        return Answers(matches[:cap], says_so and len(matches) > cap)

    return find


@given(
    times=st.lists(st.sampled_from(["000000", "093000", "093000.25", "093001", "120000", "235959.9"]), max_size=60),
    has_times=st.booleans(),
    cap=st.integers(5, 70),
    says_so=st.booleans(),
    heeds_time=st.booleans(),
)
def test_every_study_of_a_day_is_found_whatever_the_cap(times, has_times, cap, says_so, heeds_time):
    studies = [listed(number, time if has_times else "", f"A{7000 + number}") for number, time in enumerate(times)]
    answers = DaySearch(capping(studies, cap, says_so, heeds_time)).studies_on(date.today())
    assert (len(answers.matches), answers.is_capped) == (len(studies), False)


def test_a_cap_that_cannot_be_got_around_is_reported():
    studies = [listed(number, "", "") for number in range(9)]
    assert DaySearch(capping(studies, 5, says_so=True, heeds_time=True)).studies_on(date.today()).is_capped


class SparseArchive(DemoArchive):
    """Refuses optional keys, and lists no images."""

    def _find(self, event):
        query = event.identifier
        if query.QueryRetrieveLevel == "IMAGE" or "ModalitiesInStudy" in query or "BodyPartExamined" in query:
            return [(0xA900, None)]
        return super()._find(event)


@contextlib.contextmanager
def slow_link(port, bytes_a_second):
    """Yields the port of a proxy for one connection, which slows what the archive sends."""

    def relay(source, target, pause):
        with contextlib.suppress(OSError):
            while piece := source.recv(4096):
                target.sendall(piece)
                threading.Event().wait(pause * len(piece))
            target.shutdown(socket.SHUT_WR)

    def serve():
        with server.accept()[0] as ours, socket.create_connection(("127.0.0.1", port)) as theirs:
            onward = threads.submit(relay, ours, theirs, 0)
            relay(theirs, ours, 1 / bytes_a_second)
            onward.result()

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(2) as threads:
        threads.submit(serve)
        yield server.getsockname()[1]


def test_an_archive_that_is_sparse_and_slow(tmp_path):
    """The image takes more than twice the time-out to arrive."""
    chest = image(AccessionNumber="A-1")
    with (
        contextlib.closing(SparseArchive([chest])) as pacs,
        slow_link(pacs.port, len(chest.PixelData) / 2.5) as port,
        opened(section(port, timeout_s=1)) as archive,
    ):
        (study,) = archive.studies_with_accession("A-1")
        (path,) = archive.download(study, tmp_path)
    assert pydicom.dcmread(path).PixelData == chest.PixelData


def test_an_archive_that_falls_silent_is_given_up():
    class Silent(DemoArchive):
        def _find(self, event):
            given_up.wait(30)
            return []

    given_up = threading.Event()
    with contextlib.closing(Silent([])) as pacs, opened(section(pacs.port, timeout_s=1)) as archive:
        with pytest.raises(ArchiveUnavailable, match="did not answer a query in time"):
            archive.studies_with_accession("A-1")
        given_up.set()
