"""Alert conditions on a real store, and their way to a mail server and a webhook."""

import contextlib
import email
import email.policy
import http.server
import json
import threading
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from cxr_daemon.admin.alerts.conditions import DAY, WEEK, present_alerts
from cxr_daemon.admin.alerts.notifier import send_alerts
from cxr_daemon.demo.receivers import Ris, free_port
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import facts, images, schema, worklist
from tests.support.bench import FLAGGED, NOT_FLAGGED, configuration, header
from tests.support.images import image
from tests.support.site import mllp
from tests.support.waiting import until

USUAL = {"webhook": {"url": "http://127.0.0.1:1"}, "low_disk_mb": 0}


@pytest.fixture
def webhook():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.posts.append(body | {"path": self.path})
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_address[1]}/hook"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mail(certificates, tmp_path):
    """A server that wants STARTTLS and a password."""
    messages = []

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    server = Controller(
        Handler(),
        "127.0.0.1",
        free_port(),
        tls_context=certificates.server,
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1].password == b"secret", handled=False, auth_data=None),
    )
    server.start()
    (tmp_path / "password").write_text("secret\n")
    settings = {"host": "127.0.0.1", "port": server.port, "tls": certificates.ours | {"ca": certificates.ca}}
    settings |= {"username": "cxr", "password": {"file": str(tmp_path / "password")}}
    settings |= {"sender": "cxr@example.org", "recipients": ["pacs@example.org"]}
    yield SimpleNamespace(messages=messages, settings=settings)
    server.stop()


def present(bench, open_keys=(), **settings):
    return present_alerts(bench.database, bench.spool, configuration(alerts=USUAL | settings), open_keys)


def arrived(bench, seconds_ago, count=1, **fields):
    for _ in range(count):
        number = bench.receive(header(**fields))
        moved = schema.images.update().where(schema.images.c.id == number)
        bench.database.change(moved.values(received_at=bench.database.now() - seconds_ago))


def ignored(bench, device, reason, count):
    for _ in range(count):
        images.add_ignored(bench.database, header(device=device), "PACS", Verdict(Outcome.IGNORED, "why", reason))


def test_a_silence_is_judged_by_the_same_hours_of_earlier_weeks(bench):
    assert present(bench) == {}
    arrived(bench, 2 * WEEK)
    arrived(bench, DAY + 3600, count=10)
    arrived(bench, 3 * 3600)
    assert present(bench) == {}  # a week ago these hours were quiet too
    assert list(present(bench, quiet_minutes=120)) == ["no_images"]
    arrived(bench, WEEK + 3600, count=10)
    assert present(bench) == {"no_images": "No chest X-ray has arrived for 180 minutes."}
    arrived(bench, 0)
    assert present(bench) == {}


def test_a_device_whose_images_are_all_ignored(bench):
    arrived(bench, 2 * DAY, device="CHANGED")
    arrived(bench, 60, device="GENERAL")
    for device, reason in (("CT", "sop_class"), ("CHANGED", "modality"), ("GENERAL", "body_part"), ("NEW", "view")):
        ignored(bench, device, reason, 20)
    ignored(bench, "RESET", "old_study", 3)
    assert {key.partition(":")[2] for key in present(bench)} == {"CHANGED", "NEW", "RESET"}
    arrived(bench, 0, device="RESET")
    assert list(present(bench, other_devices=["NEW"])) == ["ignored_device:CHANGED"]


def test_conflicts_unread_flags_drift_and_disk_name_no_patient(bench):
    first = header(patient_id="PATIENT1", accession="ACCESSION1")
    flagged = bench.result(first, FLAGGED, picture=1)
    bench.result(header(patient_id="PATIENT2", accession="ACCESSION2"), NOT_FLAGGED, picture=1)
    facts.put(bench.database, "drift", "ROOM1", {"state": "drift"})
    facts.put(bench.database, "agreement", "sensitivity", {"baseline": 0.9, "recent": 0.6, "has_fallen": True})
    bench.database.change(schema.studies.update().values(received_at=schema.studies.c.received_at - 5 * 3600))
    found = present(bench, low_disk_mb=2**40)
    assert {key.partition(":")[0] for key in found} == {"conflict", "unread_flag", "drift", "agreement", "low_disk"}
    assert not any(word in str(found) for word in ("PATIENT", "ACCESSION", "Erika"))
    assert "ACCESSION1" in present(bench, with_accession_numbers=True)[unread := f"unread_flag:{flagged.study_id}"]

    bench.database.change(schema.studies.update().values(received_at=schema.studies.c.received_at - WEEK))
    assert (unread in present(bench), unread in present(bench, found)) == (False, True)
    worklist.mark(bench.database, flagged.study_id, flagged.id, is_read=True)
    assert unread not in present(bench, found)


def test_each_channel_is_told_once_and_again_when_it_is_over(bench, mail, webhook):
    config = configuration(alerts=USUAL | {"email": mail.settings, "webhook": {"url": webhook.url}, "site": "Süd"})

    def check(state):
        facts.put(bench.database, "drift", "<!channel>\r\nBcc: x", {"state": state})
        for _ in range(2):
            send_alerts(bench.database, bench.spool, config)
        return len(mail.messages), len(webhook.posts)

    webhook.status = 500
    assert check("drift") == (1, 0)
    webhook.status = 200
    assert check("drift") == (1, 1)
    assert check("steady") == (2, 2)
    assert [message["Subject"].split(": ")[:2] for message in mail.messages] == [
        ["cxr-daemon at Süd", "ALERT"],
        ["cxr-daemon at Süd", "OVER"],
    ]
    assert [post["alerts"][0]["is_over"] for post in webhook.posts] == [False, True]
    assert "<" not in webhook.posts[0]["text"]


def test_the_command_tries_each_channel(new_site, mail, webhook, tmp_path):
    (tmp_path / "path").write_text("T1/hidden")
    hook = {"url": webhook.url, "secret_path": {"file": tmp_path / "path"}}
    site = new_site(alerts={"email": mail.settings, "webhook": hook})
    assert site.cli("test-alerts").stdout.split() == ["ok", "email", "ok", "webhook"]
    assert (len(mail.messages), webhook.posts[0]["path"]) == (1, "/hook/T1/hidden")
    (tmp_path / "password").write_text("wrong")
    webhook.status = 404
    done = site.cli("test-alerts", check=False)
    assert done.returncode == 1
    assert ("answered 535" in done.stdout, "HTTP 404" in done.stdout, "hidden" in done.stdout) == (True, True, False)


def test_the_daemon_tells_of_a_destination_that_is_down_and_of_its_return(new_site, webhook):
    alerts = USUAL | {"webhook": {"url": webhook.url}, "every_s": 0.1, "delivery_minutes": 0}
    site = new_site(destinations=[mllp(port := free_port())], alerts=alerts).start()
    assert site.send(image()) == 0
    assert "ris is down" in until(lambda: webhook.posts)[0]["text"]
    with contextlib.closing(Ris(port)):
        site.settled()
        until(lambda: len(webhook.posts) > 1)
    assert [[each["is_over"] for each in post["alerts"]] for post in webhook.posts] == [[False], [True]]
