"""A day at a hospital, with a real Orthanc and python-hl7 as the RIS, on both databases."""

import asyncio
import contextlib
import signal
import threading
from datetime import datetime, timedelta

import hl7.client
import hl7.mllp
import numpy as np

from cxr_daemon.demo.receivers import free_port
from tests.support import feed
from tests.support.archives import orthanc_archive, upload
from tests.support.images import chest_pixels, image, parsed, rejection_note
from tests.support.site import dicom, mllp
from tests.support.waiting import until


class IndependentRis:
    """Receives our results and sends the hospital's feed, both through python-hl7."""

    def __init__(self, feed_port):
        self.results, self.port, self._feed_port = {}, free_port(), feed_port
        self._loop = asyncio.new_event_loop()
        start = hl7.mllp.start_hl7_server(self._serve, "127.0.0.1", self.port, encoding="utf-8")
        self._server = self._loop.run_until_complete(start)
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                message = await reader.readmessage()
                assert str(self.results.setdefault(message["MSH.F10"], message)) == str(message)
                writer.writemessage(message.create_ack())
                await writer.drain()

    def tell(self, text):
        with hl7.client.MLLPClient("127.0.0.1", self._feed_port) as client:
            assert b"MSA|AA" in client.send_message(text)

    def words(self, accession):
        """The patient, state and priority of each distinct result for an order."""
        found = (each for each in list(self.results.values()) if each["OBR.F18"] == accession)
        return [(each["PID.F3"], each["OBX3.F5"], str(each.segment("TQ1")).partition("^")[0][13:]) for each in found]

    def close(self):
        async def finish():
            self._server.close()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        asyncio.run_coroutine_threadsafe(finish(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def film(patient_id, accession, hours_ago=0, name="Example^Erika"):
    """A chest with pixels of its own, taken some hours ago."""
    pixels = chest_pixels() + np.random.default_rng(list(accession.encode())).integers(0, 2, (490, 460), np.uint16)
    taken = datetime.now() - timedelta(hours=hours_ago)
    when = {"StudyDate": f"{taken:%Y%m%d}", "StudyTime": f"{taken:%H%M%S}"}
    return image(pixels.clip(0, 4095), PatientID=patient_id, AccessionNumber=accession, PatientName=name, **when)


def test_a_day(new_site, database_settings, tmp_path):
    site, feed_port = new_site(**database_settings), free_port()
    with (
        orthanc_archive(tmp_path / "orthanc", site.port) as pacs,
        contextlib.closing(IndependentRis(feed_port)) as ris,
        contextlib.ExitStack() as running,
    ):
        running.callback(site.stop)

        def forward(dataset):
            """Store an object in the PACS, which routes it to the daemon."""
            upload(pacs, dataset)
            (found,) = pacs.http.post("/tools/lookup", content=dataset.SOPInstanceUID).json()
            pacs.http.post("/modalities/cxr/store", json=[found["ID"]]).raise_for_status()

        def reports(dataset):
            """Whether each of our documents in a study is a withdrawal."""
            stored = map(parsed, pacs.instances(dataset.StudyInstanceUID))
            return sorted("PredecessorDocumentsSequence" in each for each in stored if each.Modality == "SR")

        site.configure(
            destinations=[dicom(pacs.port), mllp(ris.port)],
            hl7_listener={"port": feed_port},
            archive=pacs.sections["get"],
        )
        site.start()

        # A stat order for a nameless patient, its image and its flag. Then the patient is identified.
        ris.tell(feed.order("TEMP1", "A1", priority="S", name="Trauma^Unknown"))
        forward(trauma := film("TEMP1", "A1", 4, "Trauma^Unknown"))
        until(lambda: ris.words("A1"))
        site.settled()
        ris.tell(feed.merge("TEMP1", "P1", "Real^Rita"))

        # A film under the wrong worklist entry is rejected, and the daemon dies just after it has said yes to that.
        forward(wrong := film("P2", "A2", 3.5))
        until(lambda: ris.words("A2"))
        site.settled()
        ris.tell(feed.order("P3", "A3", priority="S"))
        forward(rejection_note(wrong, title="113038"))
        site.stop(signal.SIGKILL)

        # For three hours, films reach only the PACS.
        missed = [film("P3", "A3", 3), film("P4", "A4", 0.1)]
        upload(pacs, *missed)
        site.start()
        until(lambda: ris.words("A3") and ris.words("A4"))
        site.cli("catch-up", "--since", "5h")
        ris.tell(feed.final_report("P1", "A1", "Several masses in both lungs."))
        site.settled()

        assert {accession: ris.words(accession) for accession in ("A1", "A2", "A3", "A4")} == {
            "A1": [("TEMP1", "flagged", "S"), ("P1", "flagged", "S")],
            "A2": [("P2", "flagged", "A"), ("P2", "withdrawn", "")],
            "A3": [("P3", "flagged", "S")],
            "A4": [("P4", "flagged", "A")],
        }
        assert [reports(each) for each in (trauma, wrong, *missed)] == [[False], [False, True], [False], [False]]
    unread = "SELECT accession FROM orders JOIN studies ON order_id = orders.id WHERE state = 'flagged' AND NOT is_read"
    assert sorted(site.sql(unread)) == [("A3",), ("A4",)]
    assert site.sql("SELECT patient_name, report_text FROM orders WHERE accession = 'A1'") == [
        ("Real^Rita", "Several masses in both lungs.")
    ]
    assert not any(private in site.log.read_text() for private in ("TEMP1", "Rita", "masses"))
