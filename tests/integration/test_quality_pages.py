"""The Quality page and the validation report, in Chromium and through the API."""

from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from cxr_daemon.quality.validation import proposals
from cxr_daemon.store import facts, thresholds
from tests.support.bench import FLAGGED, NOT_FLAGGED
from tests.support.web import chromium, follow, served, tab_of

DEVICE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A site with eight abnormal and four normal studies over two weeks, for which that is enough."""
    monkeypatch.setattr(proposals, "LEAST_ABNORMAL", 8)
    monkeypatch.setattr(proposals, "LEAST_NORMAL", 4)
    with served(tmp_path) as web:
        for number in range(12):
            verdict = replace(NOT_FLAGGED, score=0.1 + number / 40)
            if number >= 6:
                verdict = replace(FLAGGED, score=0.3 + number / 20)
            web.judge(web.study(verdict, device=DEVICE), "other_abnormal" if number >= 4 else "normal")
            if number == 6:
                web.age(7)
        yield web


def test_an_admin_goes_from_a_fall_to_accepted_thresholds(web):
    facts.put(
        web.database, "agreement", "sensitivity", {"baseline": 0.9, "recent": 0.6, "studies": 99, "has_fallen": True}
    )
    with chromium() as browser, tab_of(browser) as page:
        web.open(page, "root", "/quality")
        expect(page.get_by_text("Sensitivity has fallen from 90% to 60%")).to_be_visible()
        expect(page.get_by_role("img", name="Sensitivity and specificity").locator(".first circle")).to_have_count(2)
        follow(page.get_by_role("button", name="Start a new baseline"))
        expect(page.get_by_text("has fallen")).to_have_count(0)

        follow(page.get_by_role("link", name="Validation report"))
        expect(page.locator(".tiles")).to_contain_text("Sensitivity75.0%")
        expect(page.get_by_role("link", name="Case 5")).to_have_attribute("href", "/studies/5")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download this page").click()
        saved = Path(download.value.path()).read_text("utf-8")
        assert f'href="{web.url}/studies/5"' in saved
        assert not any(word in saved for word in ("csrf", "<link", "Erika", DEVICE))

        assert thresholds.by_model(web.database) == {}
        follow(page.get_by_role("button", name="Accept this plan"))
        expect(page.get_by_role("row", name="test/1 whole site 0.187")).to_be_visible()


def test_only_an_admin_changes_thresholds_and_blind_mode_hides_the_report(web):
    wanted = {"model": "test/1", "rules": [{"view": "AP", "threshold": 0.6}]}
    assert web.api("ada").post("/api/thresholds", json=wanted).status_code == 403
    assert "Accept this plan" not in web.session("ada").get("/quality/validation").text
    admin = web.api("root")
    for rule in ({"threshold": 1.5}, {"threshold": 0.5, "view": "LL"}, {"threshold": 0.5, "veiw": "AP"}):
        assert admin.post("/api/thresholds", json=wanted | {"rules": [rule]}).status_code == 422
    assert admin.post("/api/thresholds", json=wanted).status_code == 204
    assert admin.get("/api/quality").json()["thresholds"]["test/1"][0]["view"] == "AP"
    web.configure(blind=True)
    assert web.session("ada").get("/quality/validation").status_code == 403
