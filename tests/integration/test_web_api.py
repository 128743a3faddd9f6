"""The worklist's API, and its pages without a browser, on made-up verdicts."""

import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta

import pytest

from cxr_daemon.admin import destinations
from cxr_daemon.domain.feed import FinalReport, OrderNews, PatientNews
from cxr_daemon.domain.identity import OrderContext, OrderStatus, PatientDetails, Priority
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.intake.admission import admit
from cxr_daemon.store import accounts, facts, images, jobs, removal, schema
from cxr_daemon.workflow import feed
from tests.support.bench import FLAGGED, NOT_ANALYSED, configuration, header, sibling
from tests.support.site import dicom
from tests.support.web import PASSWORD, password_hash, served, showing


@pytest.fixture
def either(tmp_path, database_settings):
    """The same on SQLite and on PostgreSQL."""
    with served(tmp_path, **database_settings) as found:
        yield found


def get(http, address, **parameters):
    return http.get(address, params=parameters).raise_for_status().json()


def listed(http, **parameters):
    return [each["order"]["patient_id"] for each in get(http, "/api/studies", **parameters)["studies"]]


def review(http, image, action, **more):
    return http.post(f"/api/studies/{image.study_id}/review", json={"image_id": image.id, "action": action} | more)


def days_ago(days):
    return f"{date.today() - timedelta(days):%Y%m%d}"


def sign_in(http, name, password=PASSWORD, then="/"):
    http.get("/sign-in")
    fields = {"name": name, "password": password, "csrf": http.cookies["cxr_sign_in"], "then": then}
    return http.post("/sign-in", data=fields)


def test_ordered_priority_counts_and_newest_first_is_offered(either):
    for name, verdict, priority in (
        ("low", showing("effusion", score=0.6), None),
        ("quiet", showing(), Priority.ROUTINE),
        ("high", showing("opacity"), None),
        ("quiet stat", showing(), Priority.STAT),
        ("blank", NOT_ANALYSED, None),
        ("low asap", showing("opacity", score=0.6), Priority.ASAP),
        ("low stat", showing("opacity", score=0.6), Priority.STAT),
    ):
        either.study(verdict, patient_id=name, context=OrderContext(priority=priority))
    http = either.api("ada")
    assert listed(http) == ["low stat", "quiet stat", "low asap", "high", "low", "blank", "quiet"]
    assert listed(http, sort="newest") == ["low stat", "low asap", "blank", "quiet stat", "high", "quiet", "low"]
    assert listed(http, state="not_flagged") == ["quiet stat", "quiet"]
    assert listed(http, finding="effusion") == listed(http, finding="effusion", sort="newest") == ["low"]


def test_a_reported_study_drops_out(web):
    image, http = web.study(patient_id="P"), web.api("ada")
    order = (image.header.patient, image.header.accession, OrderContext(), True, OrderStatus.REPORTED)
    feed.apply(web.messenger, [OrderNews(*order, FinalReport("Right <b>opacity", None))])
    assert "Nothing is waiting" in http.get("/").text
    assert "✓ Reported" in http.get("/?read=yes").text
    assert "Right &lt;b&gt;opacity" in http.get("/studies/1").text


def test_findings_have_sides_and_are_new_or_known(either):
    patient = {"patient_id": "P", "birth_date": "19600101"}
    either.study(showing("effusion"), study_date=days_ago(90), **patient)
    prior = either.result(header(study_date=days_ago(30), **patient), showing("opacity"), purpose=Purpose.PRIOR)
    either.study(showing("effusion"), study_date=days_ago(5), patient_id="P", birth_date="19990909")
    first = either.study(replace(showing("opacity"), threshold_rule="AP"), **patient)
    either.result(sibling(first.header), showing("effusion", score=0.7))
    http = either.api("ada")
    (row,) = get(http, "/api/studies", q=first.header.accession)["studies"]
    assert [(each["name"], each["side"], each["change"]) for each in row["findings"]] == [
        ("opacity", "right", "known"),
        ("effusion", "left", "new"),
    ]
    study = get(http, f"/api/studies/{first.study_id}")
    assert row["not_looked_for"] == study["result"]["not_looked_for"] == ["pneumothorax", "nodule_mass", "atelectasis"]
    assert (study["previous"]["id"], study["result"]["threshold_rule"]) == (prior.id, "AP")
    assert study["result"]["findings"][0]["regions"][0]["box"] == [0.15, 0.2, 0.4, 0.45]
    for address in ("/", f"/studies/{first.study_id}"):
        assert "Not looked for: pneumothorax, nodule or mass, atelectasis." in http.get(address).text


def test_outlines_that_only_the_previous_frontal_has_can_be_hidden(web):
    web.study(showing("effusion"), patient_id="P", study_date=days_ago(30))
    cleared, alone = web.study(showing(), patient_id="P"), web.study(showing())
    pages = [web.api("ada").get(f"/studies/{each.study_id}").text for each in (cleared, alone)]
    assert ['data-tool="outlines"' in page for page in pages] == [True, False]


def test_an_identity_conflict_shows_on_both_studies(web):
    one, other = (web.result(header(), FLAGGED, picture=7) for _ in range(2))
    web.study()
    http = web.api("ada")
    assert [each["has_conflict"] for each in get(http, "/api/studies")["studies"]] == [True, True, False]
    for shown, linked in ((one, other), (other, one)):
        text = http.get(f"/studies/{shown.study_id}").text
        assert "Identity conflict" in text and f'href="/studies/{linked.study_id}"' in text


def test_two_readers_at_once_are_both_kept_and_each_can_take_theirs_back(either):
    ada, ben, together = either.api("ada"), either.api("ben"), threading.Barrier(2)

    def at_once(image, *actions):
        def act(http, action):
            together.wait()
            return review(http, image, action).status_code

        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(act, (ada, ben), actions)) == [204, 204]
        return get(ada, f"/api/studies/{image.study_id}")

    for _ in range(4):
        image = either.study(showing("opacity"))
        study = at_once(image, "normal", "agree")
        assert {(each["user_name"], each["agrees"]) for each in study["opinions"]} == {("ada", False), ("ben", True)}
        assert study["readers_differ"] and study["is_read"]
        study = at_once(image, "take_back", "take_back")
        assert (study["opinions"], study["is_read"]) == ([], False)
    at_once(image, "normal", "agree")
    review(ada, image, "take_back")
    study = get(ada, f"/api/studies/{image.study_id}")
    assert ([each["user_name"] for each in study["opinions"]], study["is_read"]) == (["ben"], True)


def test_a_worse_image_makes_a_judged_study_unread_and_it_counts_once(web):
    http, first = web.api("ada"), web.study(showing("opacity", score=0.6))
    review(http, first, "normal")
    worse = web.result(sibling(first.header), showing("opacity"))
    assert listed(http, read="no") == [first.header.patient_id]
    assert "on an earlier image" in http.get("/studies/1").text
    assert review(http, first, "agree").status_code == 409
    review(http, worse, "agree")
    assert len(get(http, "/api/studies/1")["opinions"]) == 2
    assert get(http, "/api/quality")["total"]["judged"] == 1


def test_an_opinion_does_not_cover_a_finding_that_the_reader_never_saw(web):
    http, first = web.api("ada"), web.study(showing("opacity"))
    version = get(http, "/api/studies/1")["version"]
    web.result(sibling(first.header), showing("effusion", score=0.6))
    assert review(http, first, "agree", version=version).status_code == 409
    assert review(http, first, "normal", findings={"opacity": True}).status_code == 422
    assert review(http, first, "agree", version=get(http, "/api/studies/1")["version"]).status_code == 204


def test_search_finds_plain_spellings_and_forgets_a_wrong_name(either):
    names = {"Sorensen": "Sørensen", "Walesa": "Wałęsa", "Dordevic": "Đorđević", "YILMAZ": "Y\u0131lmaz"}
    names |= {"Kaempe": "Kæmpe", "OBrien": "O'Brien"}
    for number, name in enumerate(names.values()):
        last = either.study(patient_name=f"{name}^Sam", patient_id=f"00{number + 1}2-345")
    http = either.api("ada")
    for number, typed in enumerate(names):
        assert listed(http, q=typed) == listed(http, q=f"{number + 1}2345") == [f"00{number + 1}2-345"]
    either.result(replace(last.header, patient_name="Byrne^Sam"), FLAGGED)
    assert (listed(http, q="obrien"), listed(http, q="byrne sam")) == ([], ["0062-345"])


def test_blind_mode_tells_nothing_before_the_opinion(either):
    seen = either.study(showing("effusion"))
    either.session("ada").get("/")
    flagged, quiet = either.study(showing("opacity", score=0.87), patient_id="F"), either.study(showing())
    either.judge(flagged, "covid19", "ben")
    either.configure(blind=True)
    http = either.session("ada")
    rows = get(http, "/api/studies", state="flagged", read="no")
    assert [(each["id"], each["state"], each["score"]) for each in rows["studies"]] == [
        (number, None, None) for number in (3, 2, 1)
    ]
    for address in ("/", "/studies/2", "/api/studies/2", "/arrivals?after=0"):
        text = http.get(address).raise_for_status().text.replace("Not flagged does not", "")
        assert not [word for word in ("0.87", "flagged", "Flagged", "right upper", "ben", "pacs") if word in text]
    assert http.get(f"/api/images/{flagged.id}/map").status_code == 404
    assert review(http, flagged, "agree").status_code == 409
    assert http.get("/quality/validation").status_code == 403

    for image in (seen, flagged):
        assert review(http, image, "other_abnormal", findings={"opacity": True}).status_code == 204
    assert listed(http, read="no") == [quiet.header.patient_id]
    assert listed(http, read="yes") == ["F", seen.header.patient_id]
    assert http.get(f"/api/images/{flagged.id}/map").status_code == 200
    was_blind = [get(http, f"/api/studies/{number}")["opinions"][-1]["is_blind"] for number in (1, 2)]
    assert was_blind == [False, True]
    review(http, flagged, "take_back")
    review(http, flagged, "normal")
    assert not get(http, "/api/studies/2")["opinions"][-1]["is_blind"]
    assert get(either.session("root"), "/api/studies/3")["state"] == "not_flagged"


def test_the_audit_trail_says_who_looked_at_a_patient(either):
    image = either.study(patient_name="Sørensn^Åse", patient_id="P1", accession="A1")
    either.study(patient_name="Other^Olga", patient_id="P12")
    ada, ben, root = (either.api(name) for name in ("ada", "ben", "root"))
    ada.get("/api/studies/1")
    ben.get("/api/studies/2")
    either.result(replace(image.header, patient_name="=Sørensen^Åse"), FLAGGED)
    ben.get("/api/studies/1")

    def opened(**question):
        return [each["user_name"] for each in get(root, "/api/audit", action="opened", **question)]

    for patient in ("P1", "A1", "sorensen ase", "Sorensn"):
        assert opened(patient=patient) == ["ben", "ada"]
    assert opened(patient="P1", user="Ada") == ["ada"]
    assert opened(user="ben", since=date.today(), until=date.today()) == ["ben", "ben"]
    assert opened(until=date.today() - timedelta(1)) == opened(patient="nobody") == opened(user="nobody") == []
    newest = get(root, "/api/audit", action="opened")[0]["id"]
    assert opened(before=newest) == ["ben", "ada"]
    assert 'href="/studies/1"' in root.get("/audit?patient=Sorensn&since=&until=").text

    table = root.get("/api/audit.csv?patient=P1&action=opened").content.decode("utf-8-sig")
    rows = csv.DictReader(io.StringIO(table))
    assert [(row["user"], row["patient_name"], row["patient_name_then"]) for row in rows] == [
        ("ben", "'=Sørensen, Åse", ""),
        ("ada", "'=Sørensen, Åse", "Sørensn, Åse"),
    ]
    assert ada.get("/api/audit.csv").status_code == 403


def test_the_audit_trail_follows_a_merge(web):
    web.study(patient_name="Doe^John", patient_id="TEMP1")
    web.study(patient_name="Real^Ralf", patient_id="P1")
    ada, root = web.api("ada"), web.api("root")
    for number in (1, 2):
        ada.get(f"/api/studies/{number}")
    feed.apply(web.messenger, [PatientNews(PatientDetails("P1", "", "Real^Ralf"), retired=PatientDetails("TEMP1"))])

    def opened(patient):
        found = get(root, "/api/audit", action="opened", patient=patient)
        return [
            (one["study_id"], one["patient_id"], one["patient_id_then"]) for each in found for one in each["concerns"]
        ]

    assert opened("P1") == [(2, "P1", None), (1, "P1", "TEMP1")]
    assert opened("TEMP1") == opened("john doe") == [(1, "P1", "TEMP1")]


def test_searches_are_recorded_until_their_patient_is_erased(either):
    either.study(patient_name="Famous^Fred", patient_id="P1")
    ada, root = either.api("ada"), either.api("root")
    for typed in ("famous", "nobody"):
        listed(ada, q=typed)
    ada.get("/?q=famous", headers={"X-Refresh": "1"})

    def searches():
        found = get(root, "/api/audit", action="search", user="ada")
        return [(each["remark"], [one["patient_id"] for one in each["concerns"]]) for each in found]

    assert searches() == [("nobody", []), ("famous", ["P1"])]
    removal.erase_patient(either.database, either.spool, "P1")
    assert searches() == [("nobody", []), ("", [None])]


def test_no_score_has_search_devices_and_plain_reasons(either):
    lateral = header(patient_name="Wałęsa^Ewa", patient_id="007", view="LL", device="ROOM 2")
    for each in (lateral, header(body_part="HIP", device="ROOM 1")):
        admit(either.database, either.config, each, "PACS", lambda: "")
    either.study(Verdict(Outcome.NOT_ANALYSED, "the pixel data is damaged (Jpeg2kError)", "undecodable"))
    root = either.api("root")
    for wanted in ({"q": "walesa"}, {"q": "7"}, {"q": lateral.accession}, {"device": "ROOM 2"}):
        assert [each["device"] for each in get(root, "/api/images", outcome="ignored", **wanted)] == ["ROOM 2"]
    assert len(get(root, "/api/images", q="erika")) == 1
    assert "The view is left lateral (LL)." in root.get("/unscored?outcome=ignored").text
    assert "The pixel data is damaged.<" in root.get("/unscored").text
    assert "list" in [each["action"] for each in get(root, "/api/audit", patient="walesa")]


def test_an_ignored_image_leaves_no_score_once_its_rule_is_mended(web):
    root, ribs = web.api("root"), header(body_part="HIP")
    admit(web.database, web.config, ribs, "PACS", lambda: "")
    assert len(get(root, "/api/images", outcome="ignored")) == 1
    mended = configuration(eligibility={"body_parts": ["hip"]})
    assert admit(web.database, mended, ribs, "PACS", web.spool.new_name)
    with jobs.claim(web.leases) as job:
        web.settle(job, FLAGGED)
    assert (get(root, "/api/images", outcome="ignored"), listed(root)) == ([], [ribs.patient_id])


def test_a_destination_that_has_returned_shows_no_error(web):
    web.study()
    web.deliver("ris", "failed")
    facts.put(web.database, destinations.KIND, "ris", {"error": "connection refused"})
    web.database.change(schema.facts.update().values(at=schema.facts.c.at - 1))
    root = web.session("root")
    before = get(root, "/api/deliveries")
    assert before["failed_checks"] == {"ris": "connection refused"}
    assert before["destinations"][1]["last_error_at"] and before["destinations"][1]["check_failed_at"]
    answer = root.post("/deliveries/retry", data={"destination": "ris"}, follow_redirects=True)
    assert "1 message for ris is tried again now." in answer.text
    web.deliver_all()
    text = root.get("/deliveries").text
    assert not [words for words in ("refused", "answered AE", "tried again") if words in text]
    assert 'cxr_destination_up{destination="ris"} 1.0' in root.get("/metrics").text

    web.study()
    web.config = web.config.model_copy(update={"destinations": configuration(destinations=[dicom(1)]).destinations})
    text = root.get("/deliveries").text
    assert "No longer in the configuration" in text and 'value="ris"' not in text
    assert root.post("/api/deliveries/retry", json={"destination": "ris"}).status_code == 409


def test_a_withdrawn_study_links_to_the_right_one(web):
    moved, replaced = web.study(), web.study()
    web.deliver_all()
    right = web.result(replace(moved.header, patient_id="RIGHT1"), FLAGGED)
    # A store of the first release has the wrong copy and the right one as two images.
    other = web.study(patient_id="RIGHT2")
    with web.database.write() as transaction:
        images.save(transaction, replace(replaced, withdrawal="corrected"))
        uid = replaced.header.sop_instance_uid
        images.save(transaction, replace(other, header=replace(other.header, sop_instance_uid=uid)))
    http = web.api("ada")
    for wrong, corrected in ((replaced, other), (moved, right)):
        text = http.get(f"/studies/{wrong.study_id}").text
        assert f'href="/studies/{corrected.study_id}">Open the corrected study' in text
    assert "Result to ris" in text and "Withdrawal to ris" in text


def test_signing_in_and_out_leaves_no_session_behind(web):
    http = web.client()
    sign_in(http, "ada")
    first = http.cookies["cxr_session"]
    assert sign_in(http, "ben", then="/?q=a+b&read=all").headers["location"] == "/?q=a+b&read=all"
    assert web.client(cookies={"cxr_session": first}).get("/api/studies").status_code == 401
    assert http.post("/sign-out", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert http.post("/sign-out", data={"csrf": "of an older tab"}).status_code == 303
    assert web.count(schema.sessions) == 0


def test_a_new_password_ends_a_lock_out(web):
    http = web.client()
    assert [sign_in(http, "ada", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    accounts.save_user(web.database, "ben", "reader", password_hash())
    assert sign_in(http, "ada").status_code == 429
    accounts.save_user(web.database, "ada", "reader", password_hash())
    assert sign_in(http, "ada").status_code == 303


def test_a_bad_address_gets_plain_words(web):
    root = web.api("root")
    for address, words in (
        ("/?after=x", "in this address is not valid"),
        ("/?q=%00", "in this address is not valid"),
        ("/audit?since=0001-01-01", "in this address is not valid"),
        ("/audit?since=2020-02-02&until=2020-01-01", "The first day is after the last one."),
        ("/studies/x", "The number in this address is not valid."),
        ("/nowhere", "There is nothing at this address."),
    ):
        text = root.get(address).text
        assert words in text and "pattern" not in text


def test_a_class_has_one_name(web):
    web.study(replace(FLAGGED, label="other_abnormal"))
    http = web.api("ada")
    text = (http.get("/").text + http.get("/studies/1").text).lower()
    assert text.count("unspecified") == text.count("unspecified abnormality") == 4
    assert "other abnormality" not in text
