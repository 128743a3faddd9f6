"""The web pages in Chromium, and the API."""

import contextlib
import os
import re
import subprocess

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.labels.table import read_table
from cxr_daemon.store import accounts, facts
from cxr_daemon.store.opening import open_store
from cxr_daemon.web.passwords import hash_password
from tests.support.images import image, leg_pixels
from tests.support.needs import program
from tests.support.site import COMMAND, mllp
from tests.support.waiting import until

PASSWORD = "correct horse battery"
HOSTILE = "=1+1^<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=path)) as chromium,
    ):
        yield chromium


@pytest.fixture
def page(browser):
    """Fails on a script error, a dialogue or a request to another host."""
    faults = []
    with contextlib.closing(browser.new_page()) as tab:
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        tab.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield tab
    assert not faults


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


def sign_in(page, site, name):
    page.goto(site.url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Worklist")).to_be_visible()


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_a_radiologist_reads_by_keyboard(web_site, page, ris, tmp_path):
    site = web_site({"viewer_url": "https://viewer.example.org/?a={accession}"}, destinations=[mllp(ris.port)])
    sign_in(page, site, "reader")
    expect(page.get_by_text("No studies yet")).to_be_visible()
    for dataset in (
        image(leg_pixels(), PatientName="Leg^Lea"),
        image(PatientName=HOSTILE, AccessionNumber='A&"1', StationName="=1+1"),
        image(),
    ):
        assert site.send(dataset) == 0
        site.settled()
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["=1+1, <img src=x onerror=alert(1)>", "Example, Erika", "Not analysed"])

    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.get_by_role("link", name="Open in viewer")).to_have_attribute(
        "href", "https://viewer.example.org/?a=A%26%221"
    )
    expect(page.get_by_text("Delivered")).to_be_visible()
    assert page.locator(".picture img").evaluate_all("all => all.map(each => each.naturalWidth > 0)") == [True, True]
    expect(page.locator("#map")).to_be_visible()
    page.keyboard.press("m")
    expect(page.locator("#map")).to_be_hidden()
    press(page, "4")
    page.keyboard.press("j")
    press(page, "Enter")
    press(page, "a")
    expect(rows.first).to_contain_text("Leg, Lea")
    page.keyboard.press("j")
    press(page, "Enter")
    press(page, "r")
    expect(page.locator("tr.read")).to_have_count(3)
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
    expect(page.get_by_text("out of date")).to_be_visible()


def test_an_admin_sees_trouble_and_retries(web_site, page, ris):
    site = web_site(destinations=[mllp(ris.port)])
    assert site.send(image()) == site.send(image(BodyPartExamined="HIP")) == 0
    site.settled()
    site.sql("UPDATE outbox SET state = 'failed', last_error = 'the receiver answered AE'")
    with open_store(site.config) as (database, _):
        facts.put(database, "drift", "Room 1", {"state": "drift", "features": {"contrast": 0.6}, "images": 100})
    sign_in(page, site, "admin")
    expect(page.get_by_role("status")).to_contain_text("Images from Room 1 differ")
    assert 'cxr_drift{device="Room 1"} 1.0' in page.request.get(f"{site.url}/metrics").text()
    page.get_by_role("link", name="Deliveries").click()
    expect(page.get_by_text("the receiver answered AE").first).to_be_visible()
    page.get_by_role("button", name="Retry now").click()
    until(lambda: len(ris.arrivals) == 2)
    page.get_by_role("link", name="No score").click()
    page.get_by_role("link", name="Ignored").click()
    expect(page.get_by_text("The body part is hip")).to_be_visible()
    page.get_by_role("link", name="Audit").click()
    expect(page.locator("table")).to_contain_text(re.compile("retry.*list.*studies 1.*sign in", re.S))
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert site.sql("SELECT * FROM sessions") == []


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
