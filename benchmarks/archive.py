"""Fetching studies by accession number from Orthanc, beside DCMTK's getscu."""

import time

import pydicom

from cxr_daemon.retrieval.archive import Archive
from tests.support.archives import orthanc_archive
from tests.support.bench import configuration
from tests.support.needs import run

STUDIES = 20


def retrieval(rig):
    """Milliseconds for each study of one 15 MB image."""
    found = {}
    with rig.scratch() as folder, orthanc_archive(folder) as pacs:
        paths = rig.files("uncompressed", STUDIES)
        headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
        for path in paths:
            pacs.http.post("/instances", content=path.read_bytes()).raise_for_status()
        for way, section in pacs.sections.items():
            with rig.scratch() as out, Archive(configuration(archive=section)) as archive:
                start = time.monotonic()
                for header in headers:
                    assert archive.download(*archive.studies_with_accession(header.AccessionNumber), out)
                found[way] = 1000 * (time.monotonic() - start) / STUDIES
        with rig.scratch() as out:
            start = time.monotonic()
            for header in headers:
                keys = ["-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={header.StudyInstanceUID}"]
                run("getscu", "-S", "-pdu", 131072, "-aet", "CXRAI", *keys, "-od", out, "127.0.0.1", pacs.port)
            found["getscu, given the study's UID"] = 1000 * (time.monotonic() - start) / STUDIES
    return found
