"""The daemon against an HL7 receiver and an identity provider that other projects wrote. Both come from npm."""

import json
import re
import shutil
import ssl

import httpx
import pytest

from cxr_daemon.demo.receivers import free_port
from tests.support.images import image, leg_pixels
from tests.support.needs import ROOT, downloads, program, run
from tests.support.servers import running
from tests.support.site import mllp

pytestmark = downloads


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = shutil.copytree(ROOT / "tests/peers", tmp_path_factory.mktemp("node") / "peers")
    run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--omit=peer", cwd=folder)
    return folder


def test_medplum_reads_and_acknowledges_our_messages(peers, new_site, tmp_path):
    new, old = free_port(), free_port()
    site = new_site(destinations=[mllp(new), mllp(old, name="old", version="2.3.1", charset="8859/1")])
    receiver = [program("node"), peers / "hl7_receiver.js"]
    with (
        (tmp_path / "2.5.1").open("w") as new_output,
        (tmp_path / "2.3.1").open("w") as old_output,
        running([*receiver, new, "utf-8"], new, stdout=new_output),
        running([*receiver, old, "latin1"], old, stdout=old_output),
    ):
        named = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Müller^Zoë"}
        assert site.start().send(image(PatientID="P1", AccessionNumber="A1", **named)) == 0
        assert site.send(image(leg_pixels(), PatientID="P2")) == 0
        site.settled()
    for version in ("2.5.1", "2.3.1"):
        found = {each["patient"]: each for each in map(json.loads, (tmp_path / version).read_text().splitlines())}
        expected = {"type": "ORU", "version": version, "name": ["Müller", "Zoë"], "accession": "A1", "priority": "A"}
        assert expected.items() <= found["P1"].items()
        assert "A" in found["P1"]["flags"]
        assert (found["P2"]["priority"], any(found["P2"]["flags"])) == ("", False)


def sign_in(http, account):
    """Go through the provider's pages for the password and for consent."""
    page = http.get("/sign-in/sso")
    for form in ({"prompt": "login", "login": account, "password": "any"}, {"prompt": "consent"}):
        page = http.post(page.url.join(re.search(r'action="([^"]+)"', page.text)[1]), data=form)
    return page


def test_single_sign_on_over_https(peers, new_site, certificates, tmp_path):
    provider, port = free_port(), free_port()
    (tmp_path / "secret").write_text("a secret")
    oidc = {
        "issuer": f"http://127.0.0.1:{provider}",
        "client_id": "cxr",
        "client_secret": {"file": tmp_path / "secret"},
        "reader_groups": ["radiology"],
        "admin_groups": ["pacs"],
        "redirect_url": f"https://127.0.0.1:{port}/sign-in/callback",
    }
    accounts = {
        "1001": {"preferred_username": "ada", "groups": ["radiology"]},
        "1002": {"preferred_username": "ada", "groups": "pacs"},
        "1003": {"preferred_username": "bob", "groups": ["kitchen"]},
    }
    site = new_site(web={"port": port, "tls": certificates.ours, "oidc": oidc}, roles=["web"]).start()
    script = [program("node"), peers / "identity_provider.js"]
    with running([*script, provider, "a secret", oidc["redirect_url"], json.dumps(accounts)], provider):
        for account, status in (("1001", 200), ("1002", 200), ("1003", 403)):
            with httpx.Client(
                base_url=f"https://127.0.0.1:{port}",
                verify=ssl.create_default_context(cafile=certificates.ca),
                trust_env=False,
                follow_redirects=True,
            ) as http:
                assert http.get("/sign-in/callback?code=1&state=forged").status_code == 403
                assert sign_in(http, account).status_code == status
                assert all(cookie.secure for cookie in http.cookies.jar if cookie.name.startswith("cxr"))
    assert sorted(site.sql("SELECT user_name, role FROM sessions")) == [("sso:1001", "reader"), ("sso:1002", "admin")]
    assert ("sso:1003", "bob") in site.sql("SELECT user_name, detail FROM audit")
