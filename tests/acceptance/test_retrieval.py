"""Catch-up, priors and STOW-RS, with a real daemon and real archives."""

import io
from datetime import datetime, timedelta

import httpx
import numpy as np
from pydicom import uid

from cxr_daemon.demo.receivers import free_port
from tests.support.archives import dcmtk_archive, orthanc_archive, section, upload
from tests.support.images import changed, chest_pixels, image, leg_pixels, saved
from tests.support.site import dicom, mllp, orus
from tests.support.waiting import until

NOISE = np.random.default_rng(0)


def taken(ago, pixels=None, **attributes):
    """An image with pixels of its own, from so many hours ago."""
    if pixels is None:
        pixels = chest_pixels() ^ NOISE.integers(0, 2, (490, 460), np.uint16)
    at = datetime.now() - timedelta(hours=ago)
    return image(pixels, StudyDate=f"{at:%Y%m%d}", StudyTime=f"{at:%H%M%S}", **attributes)


def accessions(ris):
    return sorted(message["OBR.F18"] for message in orus(ris))


def test_catch_up_gives_each_missed_chest_one_result(new_site, ris, tmp_path):
    missed, sent, earlier = [taken(1 + n / 10) for n in range(7)], taken(1), taken(30)
    others = [taken(1, BodyPartExamined="KNEE"), taken(1, Modality="CT", SOPClassUID=uid.CTImageStorage), taken(200)]
    with orthanc_archive(tmp_path / "orthanc", LimitFindResults=5) as pacs:
        site = new_site(destinations=[mllp(ris.port), dicom(pacs.port)]).start()
        assert site.send(sent) == 0
        site.settled()
        site.stop()
        upload(pacs, *missed, sent, earlier, *others)
        site.configure(archive=pacs.sections["get"] | {"every_minutes": 0.01})
        site.start()
        assert until(lambda: site.events("caught_up"))[0]["fetched"] == len(missed)

        upload(pacs, late := taken(0))
        until(lambda: late.AccessionNumber in accessions(ris))
        site.settled()
        site.cli("erase", missed[0].PatientID, "--yes")
        assert "Fetched 1 images" in site.cli("catch-up", "--since", "2d").stdout
        site.settled()
        site.configure(roles=["listen"], destinations=[])
        assert "images come by C-GET" in site.cli("doctor").stdout
    assert accessions(ris) == sorted(each.AccessionNumber for each in (*missed, sent, late, earlier))
    assert not site.events("image_resent", "image_ignored", "study_not_fetched")
    assert "cannot connect" in site.cli("catch-up", "--since", "3h", check=False).stderr
    assert "such as 30m" in site.cli("catch-up", "--since", "3", check=False).stderr


def test_without_c_get_catch_up_has_the_archive_send_to_the_listener(new_site, ris, tmp_path):
    site, missed = new_site(destinations=[mllp(ris.port)]), taken(2)
    with dcmtk_archive(tmp_path / "dcmtk", [missed], {"CXRAI": site.port}, "--disable-get") as port:
        site.configure(archive=section(port))
        site.start()
        assert until(lambda: accessions(ris)) == [missed.AccessionNumber]


def test_a_flag_goes_first_and_then_gains_its_prior(new_site, ris, tmp_path, postgres):
    """This runs on PostgreSQL, as the demo has a prior on SQLite."""
    patient = {"PatientID": "P1", "PatientBirthDate": "19600101"}
    today, prior = taken(0, **patient), taken(24 * 90, **patient)
    not_priors = [
        taken(24 * 400, **patient),
        taken(24 * 30, leg_pixels(), **patient),
        taken(24 * 20, PatientID="P1", PatientBirthDate="19990909"),
        taken(24 * 10, PatientID="P10"),
    ]
    with orthanc_archive(tmp_path / "orthanc") as pacs:
        upload(pacs, today, prior, *not_priors)
        archive = pacs.sections["move"] | {"catch_up": False}
        site = new_site(destinations=[mllp(ris.port)], archive=archive, database_url=postgres.new_database()).start()
        assert site.send(today) == 0
        until(lambda: site.events("prior_attached"))
        site.settled()
    flag, update = orus(ris)
    day = f"{datetime.strptime(prior.StudyDate, '%Y%m%d'):%Y-%m-%d}"
    assert (day in flag["OBX2.F5"], f"the frontal of {day}" in update["OBX2.F5"]) == (False, True)
    for message in (flag, update):
        assert (message["OBR.F18"], message["OBR.F27.R1.C6"]) == (today.AccessionNumber, "A")
    assert site.sql("SELECT purpose FROM images ORDER BY id") == [("live",), ("prior",), ("prior",)]


def multipart(*parts, end=b"--B--\r\n"):
    files = [part if isinstance(part, bytes) else saved(part, io.BytesIO()).getvalue() for part in parts]
    return b"".join(b"--B\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % file for file in files) + end


def test_stow_rs(new_site, ris, tmp_path):
    (tmp_path / "token").write_text("a token\n")
    url = f"http://127.0.0.1:{(port := free_port())}"
    site = new_site(
        destinations=[mllp(ris.port)],
        stow={"port": port, "token": {"file": tmp_path / "token"}},
        listener={"caller_character_sets": {"STOW": "cp1251"}},
        limits={"max_object_mb": 1},
    ).start()
    headers = {
        "Authorization": "Bearer a token",
        "Content-Type": 'multipart/related; type="application/dicom"; boundary=B',
    }

    def post(body, path="/studies", **other_headers):
        return httpx.post(url + path, content=body, headers=headers | other_headers, trust_env=False)

    chest, from_orthanc = taken(0, PatientName="Вьюгина^Ада".encode("cp1251")), taken(0)
    assert post(b"", Authorization="Bearer wrong").status_code == 401
    assert post(b"{}", **{"Content-Type": "application/json"}).status_code == 415
    assert post(multipart(chest, end=b"")).status_code == 400
    assert post(multipart(chest), "/studies/1.2.3").status_code == 409
    assert not list(site.config.data_dir.rglob("*.dcm"))
    answer = post(multipart(chest, b"rubbish", image(chest_pixels(900, 900))))
    assert answer.status_code == 202
    assert [item["00081155"]["Value"] for item in answer.json()["00081199"]["Value"]] == [[chest.SOPInstanceUID]]
    assert [item["00081197"]["Value"] for item in answer.json()["00081198"]["Value"]] == [[0xC000], [0xC001]]

    client = {"Servers": {"cxr": {"Url": f"{url}/dicom-web/", "HttpHeaders": {"Authorization": "Bearer a token"}}}}
    with orthanc_archive(tmp_path / "orthanc", DicomWeb=client) as pacs:
        upload(pacs, from_orthanc)
        pacs.http.post(
            "/dicom-web/servers/cxr/stow", json={"Resources": pacs.http.get("/studies").json()}
        ).raise_for_status()
    site.settled()
    assert accessions(ris) == sorted([chest.AccessionNumber, from_orthanc.AccessionNumber])
    assert "Вьюгина" in str(orus(ris)[0].segment("PID"))
    assert not site.events("text_undecodable")

    assert site.send(changed(taken(0), PatientName="Вьюгина".encode("cp1251"))) == 0
    assert [(each["caller"], each["fields"]) for each in site.events("text_undecodable")] == [
        ("PACS", ["patient_name"])
    ]
