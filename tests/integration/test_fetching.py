"""What catch-up and the search for priors choose, with a small archive and chosen verdicts."""

import contextlib
import threading
from datetime import date, datetime, timedelta

from cxr_daemon.config.settings import Retention
from cxr_daemon.demo.archive import DemoArchive
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.intake.header import header_of
from cxr_daemon.retrieval.catch_up import catch_up
from cxr_daemon.retrieval.fetcher import Fetcher
from cxr_daemon.retrieval.priors import look_for_prior
from cxr_daemon.store import images, previous, removal, schema, worklist
from tests.support.archives import section
from tests.support.bench import FLAGGED, NOT_FLAGGED, configuration, header
from tests.support.images import chest_pixels, image


def days_ago(days):
    return f"{date.today() - timedelta(days):%Y%m%d}"


def film(days, patient_id):
    return image(chest_pixels(130, 130), StudyDate=days_ago(days), StudyTime="000000", PatientID=patient_id)


@contextlib.contextmanager
def fetching(bench, *datasets):
    with contextlib.closing(DemoArchive(list(datasets))) as archive:
        config = configuration(archive=section(archive.port, ae_title="ARCHIVE"))
        with Fetcher(bench.database, bench.spool, config) as fetcher:
            yield fetcher


def test_an_erased_patients_studies_are_not_fetched_again(bench):
    erased, missed = film(1, "ERASED"), film(1, "MISSED")
    bench.result(header_of(erased), FLAGGED)
    removal.erase_patient(bench.database, bench.spool, "ERASED")
    removal.expire(bench.database, bench.spool, Retention())
    assert erased.StudyInstanceUID not in repr(bench.database.rows(schema.facts.select()))
    returned = bench.result(header(patient_id="ERASED"), FLAGGED)
    with fetching(bench, erased, missed) as fetcher:
        assert catch_up(fetcher, datetime.now() - timedelta(2), threading.Event()).fetched == 1
        look_for_prior(fetcher, bench.messenger, returned, threading.Event())
    assert images.with_uid(bench.database, erased.SOPInstanceUID) == []
    assert images.with_uid(bench.database, missed.SOPInstanceUID)


def test_the_worklist_and_the_ris_have_the_same_prior(bench):
    archived = film(90, "P1")
    bench.result(header_of(archived), NOT_FLAGGED, purpose=Purpose.PRIOR)
    only_here = bench.result(header(patient_id="P1", study_date=days_ago(30)), NOT_FLAGGED)
    bench.result(header(patient_id="P1", accession="A1", study_date=days_ago(1)), NOT_FLAGGED)
    flagged = bench.result(header(patient_id="P1", accession="A1"), FLAGGED)

    def on_the_worklist():
        entries = worklist.entries_of(bench.database, [flagged.study_id])
        return previous.of_entries(bench.database, entries)[flagged.study_id].id

    with fetching(bench, archived) as fetcher:
        look_for_prior(fetcher, bench.messenger, flagged, threading.Event())
    assert images.get(bench.database, flagged.id).prior.image_id == on_the_worklist() == only_here.id
    bench.result(header(patient_id="P1", study_date=days_ago(2)), NOT_FLAGGED, purpose=Purpose.CATCH_UP)
    assert on_the_worklist() == only_here.id
