"""The pages in Chromium, on made-up verdicts."""

import io
import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from cxr_daemon.domain.identity import OrderContext, Priority
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import images, opinions, schema
from tests.support.bench import NOT_ANALYSED, sibling
from tests.support.web import follow, poll, press, showing, sign_in


def expect_patient(page, name):
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def stored(web, image):
    found = opinions.on_images(web.database, [image.id])
    return [(each.label, set(filter(each.findings.get, each.findings)), each.agrees) for each in found]


def grey(page, selector):
    return np.asarray(Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("L"), float)


def test_the_viewer(web, page):
    earlier = f"{date.today() - timedelta(30):%Y%m%d}"
    web.study(showing("effusion"), with_picture=True, patient_id="P", study_date=earlier)
    context = OrderContext(priority=Priority.STAT, patient_class="E", location=("ED", "Bay 4"))
    first = web.study(
        showing("opacity", "effusion"), True, patient_id="P", view="AP", study_time="0815", context=context
    )
    web.add_picture(web.result(sibling(first.header), showing()))
    lateral = Verdict(Outcome.IGNORED, "the view is ll", "view")
    images.add_ignored(web.database, sibling(first.header), "PACS", lateral)
    web.open(page, "ada")
    row = r"Lung opacity, right New.*Pleural effusion, left Known.*STAT.*Emergency.*ED · Bay 4.*08:15.*AP.*1 min"
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(row, re.S))
    follow(page.locator("a.row").first)

    picture, outline = page.locator(".current .picture").first, page.locator(".current .finding-opacity .line")
    expect(picture).to_be_visible()
    expect(page.locator(".previous .picture")).to_be_visible()
    expect(page.get_by_text("The view is left lateral")).to_be_visible()
    expect(page.get_by_text("Member a")).to_be_hidden()
    page.keyboard.press("p")
    expect(page.locator(".previous")).to_be_hidden()
    usual = grey(page, ".current")
    fitted = picture.bounding_box()
    page.mouse.move(fitted["x"] + 100, fitted["y"] + 100)
    page.keyboard.press("+")
    page.mouse.down()
    page.mouse.move(fitted["x"] + 150, fitted["y"] + 100)
    page.mouse.up()
    moved, drawn = picture.bounding_box(), outline.bounding_box()
    assert moved["width"] == pytest.approx(1.4 * fitted["width"], abs=1)
    assert moved["x"] == pytest.approx(fitted["x"] - 0.2 * fitted["width"] + 50, abs=1)
    assert drawn["x"] == pytest.approx(moved["x"] + 0.15 * moved["width"], abs=5)

    middle = np.s_[200:300, 330:470]
    for key in "0i":
        page.keyboard.press(key)
    assert grey(page, ".current")[middle].mean() == pytest.approx(255 - usual[middle].mean(), abs=6)
    for key in ("0", "w", *["ArrowLeft"] * 7, *["ArrowDown"] * 4):
        page.keyboard.press(key)
    width, level = np.exp(-0.7), 0.7
    windowed = np.clip((usual[middle] / 255 - level) / width + 0.5, 0, 1) * 255
    assert np.median(abs(grey(page, ".current")[middle] - windowed)) < 4

    page.get_by_role("button", name="Outline of lung opacity").click()
    expect(outline).to_be_hidden()
    expect(page.locator(".current .finding-effusion")).to_be_visible()
    for key in "om":
        page.keyboard.press(key)
    expect(page.locator(".current .finding-effusion")).to_be_hidden()
    expect(page.locator(".current .map")).to_be_visible()
    page.keyboard.press("j")
    expect(picture).to_be_hidden()
    expect(page.locator(".current .picture").last).to_be_visible()


def test_reading_goes_from_study_to_study_and_keeps_the_list(web, page):
    first = web.study(showing("opacity", "effusion"), patient_name="Ward^One")
    web.study(showing("opacity", score=0.8), patient_name="Other^Olga")
    second = web.study(showing("opacity", score=0.7), patient_name="Ward^Two")
    web.judge(first, "normal", "ben")
    web.open(page, "ada", "/?q=ward&state=flagged")
    follow(page.get_by_role("link", name="Ward, One"))
    expect(page.locator("#opinions")).to_contain_text("ben disagreed: no abnormality")
    expect(page.get_by_role("button", name="Take back")).to_have_count(0)
    page.get_by_role("group", name="Pleural effusion").get_by_label("Disagree").check()
    page.get_by_label("Pneumothorax").check()
    expect(page.get_by_role("button", name="Save with my changes")).to_be_visible()
    press(page, "a")
    expect_patient(page, "Ward, Two")
    expect(page.locator("#notice")).to_contain_text(re.compile("Ward, One.*lung opacity, pneumothorax.*differs"))
    mine = ("other_abnormal", {"opacity", "pneumothorax"}, False)
    assert stored(web, first) == [("normal", set(), False), mine]

    press(page, "4")
    assert page.url == f"{web.url}/?q=ward&state=flagged"
    press(page, "z")
    expect_patient(page, "Ward, Two")
    assert stored(web, second) == []
    expect(page.get_by_role("button", name="Mark as read")).to_be_visible()
    press(page, "Escape")
    assert page.url == f"{web.url}/?q=ward&state=flagged"

    follow(page.get_by_role("link", name="Ward, One"))
    expect(page.get_by_role("button", name="No abnormality")).to_be_disabled()
    press(page, "1")
    press(page, "z")
    assert stored(web, first)[-1] == mine
    page.get_by_role("button", name="Take back").click()
    expect(page.locator("#notice")).to_contain_text("taken back")
    assert len(stored(web, first)) == 1


def test_an_arrival_out_of_sight_is_announced_and_a_later_page_is_kept(web, page):
    for _ in range(51):
        web.study(showing("opacity"))
    web.open(page, "ada")
    web.study(showing())
    web.study(showing("effusion", score=0.6), patient_name="Late^Lisa")
    poll(page)
    expect(page.locator("#arrivals [data-study]")).to_have_text([re.compile(r"Late, Lisa\s+Pleural effusion, left")])
    press(page, "n")
    second_page = page.url
    follow(page.get_by_role("row").get_by_role("link", name="Late, Lisa"))
    press(page, "Escape")
    assert page.url == second_page and "after=" in second_page
    with page.expect_navigation():
        page.get_by_label("Sort").select_option("Newest first")
    expect(page.locator("tbody tr").first).to_contain_text("Late, Lisa")


def test_the_row_under_the_pointer_stays_there(web, page):
    web.study(showing("opacity", score=0.6), patient_name="Meant^Mia")
    web.open(page, "ada")
    page.get_by_role("link", name="Meant, Mia").hover()
    web.study(showing("opacity"), patient_name="Urgent^Udo")
    poll(page)
    expect(page.get_by_text("It holds still")).to_be_visible()
    expect(page.locator("#counts")).to_contain_text("2 flagged")
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    expect_patient(page, "Meant, Mia")

    press(page, "Escape")
    page.get_by_role("link", name="Urgent, Udo").hover()
    web.study(showing("opacity", score=1), patient_name="Worst^Wim")
    poll(page)
    expect(page.get_by_text("It holds still")).to_be_visible()
    page.mouse.move(5, 5)
    expect(page.locator("tbody tr").first).to_contain_text("Worst, Wim")


def test_the_patient_leaves_the_screen_with_the_session(web, page):
    image = web.study(patient_name="Private^Pia")
    web.open(page, "ada", "/studies/1?list=q%3Dpia")
    here, idle = page.url, schema.sessions.update().values(active_at=schema.sessions.c.active_at - 4000)
    web.database.change(idle)
    poll(page)
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    assert "Private" not in page.content()
    sign_in(page, "ada")
    assert page.url == here

    page.route("**/api/session", lambda route: route.abort())  # The opinion comes before the page's next look.
    web.database.change(idle)
    press(page, "a")
    expect(page.get_by_text("was not saved")).to_be_visible()
    assert stored(web, image) == []
    page.unroute("**/api/session")
    sign_in(page, "ada")
    assert page.url == here

    other = page.context.new_page()
    other.goto(web.url)
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_patient_leaves_the_screen_even_if_the_daemon_is_silent(web, page):
    web.study(patient_name="Private^Pia")
    page.clock.install()
    web.open(page, "ada", "/studies/1")
    page.route("**/api/session", lambda route: route.abort())
    page.clock.fast_forward("01:01:00")
    expect(page.get_by_text("Your session has ended")).to_be_visible()


def test_blind_mode_shows_the_result_after_the_opinion(web, page):
    web.open(page, "ada")
    follow(page.get_by_role("button", name="Blind mode"))
    expect(page.get_by_text("Blind mode: a result")).to_be_visible()
    web.study(showing(), patient_name="Older^Otto")
    web.study(showing("opacity"), patient_name="Newer^Nina")
    poll(page)
    follow(page.get_by_role("link", name="Newer, Nina"))
    expect(page.locator(".state, .outlines")).to_have_count(0)
    page.get_by_label("Lung opacity").check()
    press(page, "3")
    expect(page.locator(".reading .state")).to_contain_text("Flagged")
    expect(page.locator("#opinions")).to_contain_text(re.compile("You agreed: lung opacity.*blind", re.S))
    press(page, "n")
    expect_patient(page, "Older, Otto")


def test_nothing_is_cut_off_or_broken_in_the_middle(web, page):
    name = "Sørensen-Vestergaard^Ingeborg Marie"
    long = {"patient_name": name, "patient_id": "MRN-2027-000088231", "accession": "A2027-0000412-01"}
    first = web.study(showing("opacity", "effusion"), context=OrderContext(priority=Priority.STAT), **long)
    web.result(replace(sibling(first.header), accession="A2027-0000412-02"), NOT_ANALYSED)
    web.deliver("ris", "failed")
    faults = """() => [...document.querySelectorAll("main :is(.id, .name span, td, button)")].filter((each) => {
        const text = document.createRange();
        text.selectNodeContents(each);
        const isBroken = each.matches(".id, span") && text.getClientRects().length > 1;
        return isBroken || each.getBoundingClientRect().right > innerWidth;
    }).map((each) => each.textContent)"""
    for address in ("/", "/studies/1", "/deliveries", "/unscored", "/audit"):
        web.open(page, "root", address)
        expect(page.locator(".id").first).to_be_visible()
        for width in (1280, 1024, 910, 768, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(faults) == [], (address, width)
