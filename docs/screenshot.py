"""Takes docs/worklist.jpg: `uv run python -m docs.screenshot [BUNDLE]`, from the repository's root, with Chromium.

A real daemon analyses the WG-04 chest from pydicom-data, under an invented identity. The findings are the model's own.
"""

import signal
import sys
import tempfile
from datetime import date
from pathlib import Path

from playwright.sync_api import expect

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.demo.samples import as_new_study, wg04
from tests.support.site import Site
from tests.support.web import PASSWORD, chromium, sign_in, tab_of

PICTURE = Path(__file__).with_name("worklist.jpg")
SAMPLE = {
    "PatientName": "Sample^Sam",
    "PatientID": "DEMO1",
    "PatientBirthDate": "19600101",
    "AccessionNumber": "A1001",
    "StudyDate": f"{date.today():%Y%m%d}",
    "StudyTime": "0930",
    "RequestedProcedurePriority": "ROUTINE",
    "CurrentPatientLocation": "Ward 7",
}


def take(site: Site) -> None:
    site.cli("user", "add", "reader", input=f"{PASSWORD}\n")
    site.start()
    assert site.send(as_new_study(wg04("RG1_UNCR"), **SAMPLE)) == 0
    site.analysed()
    with chromium() as browser, tab_of(browser, viewport={"width": 1360, "height": 820}) as page:
        page.goto(f"http://127.0.0.1:{site.config.web.port}/studies/1")
        sign_in(page, "reader")
        expect(page.locator(".picture")).to_be_visible()
        if not page.locator(".outlines rect").count():
            sys.exit("The model outlines no finding on the sample, so the picture is left as it is.")
        page.screenshot(path=PICTURE, quality=85)


if __name__ == "__main__":
    model = {}
    if sys.argv[1:]:
        model["bundle"] = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        daemon = Site(Path(folder), web={"port": free_port()}, model=model)
        try:
            take(daemon)
        finally:
            daemon.stop(signal.SIGTERM)
