"""The pages of a whole daemon in Chromium, and its API."""

import os
import re
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.labels.table import read_table
from cxr_daemon.store import accounts, facts
from cxr_daemon.store.opening import open_store
from cxr_daemon.web.passwords import hash_password
from tests.support.images import image, leg_pixels, saved
from tests.support.servers import orthanc
from tests.support.site import COMMAND, mllp
from tests.support.waiting import until
from tests.support.web import PASSWORD, follow, poll, press, sign_in

HOSTILE = "=1+1^<img src=x onerror=alert(1)>"


@pytest.fixture
def web_site(new_site):
    def make(web=None, **settings):
        site = new_site(web={"port": free_port()} | (web or {}), **settings)
        site.url = f"http://127.0.0.1:{site.config.web.port}"
        with open_store(site.config) as (database, _):
            for role in ("reader", "admin"):
                accounts.save_user(database, role, role, hash_password(PASSWORD))
        return site.start()

    return make


def open_as(page, site, name):
    page.goto(site.url)
    sign_in(page, name)


def test_a_radiologist_reads_by_keyboard(web_site, page, ris, tmp_path):
    site = web_site({"viewer_url": "https://viewer.example.org/?a={accession}"}, destinations=[mllp(ris.port)])
    open_as(page, site, "reader")
    expect(page.get_by_text("No studies yet")).to_be_visible()
    for dataset in (
        image(leg_pixels(), PatientName="Leg^Lea"),
        image(PatientName=HOSTILE, AccessionNumber='A&"1', StationName="=1+1"),
        image(),
    ):
        assert site.send(dataset) == 0
        site.settled()
    poll(page)
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["=1+1, <img src=x onerror=alert(1)>", "Example, Erika", "Not analysed"])

    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.get_by_role("link", name="Open in viewer")).to_have_attribute(
        "href", "https://viewer.example.org/?a=A%26%221"
    )
    expect(page.locator("#deliveries")).to_contain_text("Delivered")
    expect(page.locator(".picture")).to_be_visible()
    press(page, "4")
    expect(page.get_by_role("heading", level=1)).to_have_text("Example, Erika")
    press(page, "a")
    expect(page.get_by_role("heading", level=1)).to_have_text("Leg, Lea")
    press(page, "r")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.sql("SELECT label = 'normal', agrees FROM opinions ORDER BY image_id") == [(1, 0), (0, 1)]

    page.keyboard.press("/")
    page.keyboard.type("lea")
    press(page, "Enter")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="Quality").click()
    expect(page.locator(".tiles")).to_contain_text("50% agreement, in 2 readings")
    assert page.goto(f"{site.url}/deliveries").status == 403

    assert "Too few cases" in site.cli("validate").stdout
    site.cli("export-feedback", tmp_path / "export")
    assert [(case.label == "normal", case.source) for case in read_table(tmp_path / "export/labels.csv")] == [
        (True, "'=1+1"),
        (False, "PACS"),
    ]
    page.goto(site.url)
    site.stop()
    poll(page)
    expect(page.get_by_text("out of date")).to_be_visible()


def test_an_admin_sees_trouble_and_retries(web_site, page, ris):
    site = web_site(destinations=[mllp(ris.port)])
    assert site.send(image()) == site.send(image(BodyPartExamined="HIP")) == 0
    site.settled()
    site.sql("UPDATE outbox SET state = 'failed', last_error = 'the receiver answered AE'")
    with open_store(site.config) as (database, _):
        facts.put(database, "drift", "Room 1", {"state": "drift", "features": {"contrast": 0.6}, "images": 100})
    open_as(page, site, "admin")
    expect(page.get_by_role("status")).to_contain_text("Images from Room 1 differ")
    assert 'cxr_drift{device="Room 1"} 1.0' in page.request.get(f"{site.url}/metrics").text()
    page.get_by_role("link", name="Deliveries").click()
    expect(page.get_by_text("The receiver answered AE").first).to_be_visible()
    page.get_by_role("button", name="Retry now").click()
    until(lambda: len(ris.arrivals) == 2)
    page.get_by_role("link", name="No score").click()
    page.get_by_role("link", name="Ignored").click()
    expect(page.get_by_text("The body part is hip")).to_be_visible()
    page.get_by_role("link", name="Audit").click()
    expect(page.locator("table")).to_contain_text(re.compile("Retry.*Saw in a list.*Example, Erika.*Signed in", re.S))
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert site.sql("SELECT * FROM sessions") == []


def test_a_correction_in_orthanc_moves_the_study_and_its_opinion(web_site, page, ris, tmp_path):
    site = web_site(destinations=[mllp(ris.port)])
    daemon = {"DicomModalities": {"daemon": ["CXRAI", "127.0.0.1", site.port]}, "OverwriteInstances": True}
    with orthanc(tmp_path / "orthanc", **daemon) as pacs:

        def forward(patient):
            pacs.http.post("/modalities/daemon/store", content=patient, timeout=60).raise_for_status()
            site.settled()

        wrong = image(PatientName="Wrong^Walter", PatientID="W1")
        patient = pacs.http.post("/instances", content=saved(wrong, tmp_path / "a.dcm").read_bytes()).json()[
            "ParentPatient"
        ]
        forward(patient)
        open_as(page, site, "admin")
        follow(page.get_by_role("link", name="Wrong, Walter"))
        press(page, "a")
        change = {
            "Replace": {"PatientName": "Right^Rita", "PatientID": "R1"},
            "Keep": ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"],
            "Force": True,
            "KeepSource": True,
        }
        forward(pacs.http.post(f"/patients/{patient}/modify", json=change, timeout=60).raise_for_status().json()["ID"])

    page.goto(f"{site.url}/?q=walter")
    expect(page.get_by_text("No study matches")).to_be_visible()
    page.goto(f"{site.url}/studies/1")
    expect(page.locator("#deliveries tr")).to_contain_text(["Result to ris", "Withdrawal to ris"])
    page.get_by_role("link", name="Open the corrected study").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Right, Rita")
    expect(page.locator("#opinions")).to_contain_text("You agreed")
    page.goto(f"{site.url}/audit?patient=W1&action=review")
    expect(page.locator("table")).to_contain_text("Wrong, Walter")


def test_the_api_and_its_guards(web_site):
    site = web_site()
    assert site.send(image(PatientName=HOSTILE)) == 0
    site.settled()
    assert "at least 12" in site.cli("user", "add", "robot", input="short\n", check=False).stderr
    site.cli("user", "add", "Robot", input=PASSWORD + "\n")
    token = {"Authorization": "Bearer " + site.cli("user", "token", "robot").stdout.strip()}
    with httpx.Client(base_url=site.url, trust_env=False) as http:
        paths = http.get("/api/openapi.json", headers=token).json()["paths"]
        for path, methods in paths.items():
            for method in methods:
                assert http.request(method, re.sub("{.*?}", "1", path), json={}).status_code == 401
        for path in ("/", "/studies/1", "/quality", "/deliveries", "/unscored", "/audit"):
            assert http.get(path).headers["location"].startswith("/sign-in")
        (study,) = http.get("/api/studies", headers=token).json()["studies"]
        assert (study["order"]["patient_name"], study["state"]) == (HOSTILE, "flagged")
        assert [
            http.get(path, headers=token).status_code
            for path in ("/api/audit", "/api/studies/9", "/api/studies?after=x")
        ] == [403, 404, 422]
        review = {"image_id": study["image_id"], "action": "agree"}
        assert http.post("/api/studies/1/review", json=review, headers=token).status_code == 204
        site.cli("user", "remove", "robot")
        assert http.get("/api/studies", headers=token).status_code == 401

        def sign_in(name, password):
            http.get("/sign-in")
            return http.post(
                "/sign-in",
                data={"name": name, "password": password, "csrf": http.cookies["cxr_sign_in"], "then": "//example.org"},
            )

        assert http.post("/sign-in", data={"name": "reader", "password": PASSWORD}).status_code == 403
        assert http.post("/sign-in", content=bytes(20_000)).status_code == 413
        assert [sign_in("admin", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
        assert sign_in("admin", PASSWORD).status_code == 429
        assert sign_in("reader", PASSWORD).headers["location"] == "/"
        assert (
            http.post("/api/studies/1/review", json=review).status_code
            == http.post("/studies/1/review", data=review).status_code
            == 403
        )
        site.sql("UPDATE sessions SET active_at = active_at - 3000")
        assert http.get("/", headers={"X-Refresh": "1"}).status_code == 200
        site.sql("UPDATE sessions SET active_at = active_at - 1000")
        assert http.get("/").status_code == 303
        sign_in("reader", PASSWORD)
        site.sql("UPDATE sessions SET expires_at = expires_at - 13 * 3600")
        assert http.get("/").status_code == 303


def test_the_demo_opens_the_worklist_signed_in(page):
    with subprocess.Popen(
        [*COMMAND, "demo", "--keep"], stdout=subprocess.PIPE, text=True, env=os.environ | {"BROWSER": "true"}
    ) as demo:
        try:
            link = next(line for line in demo.stdout if "signs in once" in line).split()[-1]
            page.goto(link)
            expect(page.locator("tbody tr")).to_have_count(3)
            assert page.goto(link).status == 403
        finally:
            demo.terminate()
    assert demo.returncode == 0
