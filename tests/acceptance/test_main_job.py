"""A chest in by C-STORE, and its result out, with real peers."""

import contextlib
import csv
import json
import random
import re
import signal
import threading
from collections import defaultdict

import pydicom
from PIL import Image
from pydicom import uid

from cxr_daemon.demo import samples
from cxr_daemon.demo.receivers import Pacs, free_port
from tests.support.images import changed, chest_pixels, image, leg_pixels, parsed, saved
from tests.support.needs import ROOT, program, run, shared
from tests.support.servers import orthanc, orthanc_plugin
from tests.support.site import cxr, dicom, mllp, orus
from tests.support.waiting import until

NAME = "Müller|O&Neil^Zoë~A"


def storescu(site, *arguments, **options):
    return run("storescu", "-aet", "PACS", "-aec", "CXRAI", "127.0.0.1", site.port, *arguments, **options)


def test_dcmtk_in_orthanc_and_a_ris_out(new_site, ris, tmp_path):
    chest = samples.as_new_study(samples.wg04("RG1_UNCR"), PatientName=NAME)
    with orthanc(tmp_path / "orthanc") as pacs:
        site = new_site(destinations=[dicom(pacs.port), mllp(ris.port)]).start()
        run("echoscu", "-aet", "PACS", "-aec", "CXRAI", "127.0.0.1", site.port)
        storescu(site, saved(chest, tmp_path / "chest.dcm"))
        site.settled()
        (report,) = pacs.instances(chest.StudyInstanceUID)
    (tmp_path / "sr.dcm").write_bytes(report)
    assert "Error" not in run("dciodvfy", tmp_path / "sr.dcm").stderr
    assert "FLAGGED: suspected" in run("dsrdump", "+Pl", tmp_path / "sr.dcm").stdout
    assert parsed(report).PatientName == NAME
    (message,) = orus(ris)
    assert f"{message['PID.F5.R1.C1']}^{message['PID.F5.R1.C2']}" == NAME
    assert (message["OBX1.F5"], message["OBX2.F8"]) == (chest.StudyInstanceUID, "A")
    assert site.stop() == 0
    assert site.events("ready")[0]["device"] in ("cpu", "cuda")
    for private in ("Neil", chest.PatientID, chest.AccessionNumber, chest.StudyInstanceUID):
        assert private not in site.log.read_text()
    assert all(path.stat().st_mode & 0o077 == 0 for path in site.config.data_dir.rglob("*"))


def test_dicomweb_and_every_document_to_orthanc_with_no_loop(new_site, tmp_path):
    chest, site = image(), new_site()
    settings = {"Plugins": [orthanc_plugin("DicomWeb")], "DicomModalities": {"cxr": ["CXRAI", "127.0.0.1", site.port]}}
    (script := tmp_path / "cxr.lua").write_text(
        re.search("```lua(.*?)```", (ROOT / "docs/orthanc.md").read_text(), re.S)[1]
    )
    with orthanc(tmp_path / "orthanc", LuaScripts=[str(script)], **settings) as pacs:
        documents = ["sr", "basic_text_sr", "secondary_capture", "presentation_state"]
        site.configure(
            destinations=[
                {"name": "web", "kind": "dicomweb", "url": f"{pacs.http.base_url}/dicom-web", "documents": documents}
            ]
        )
        assert "ok    destination web" in site.cli("doctor").stdout
        site.start()
        study = pacs.http.post("/instances", content=saved(chest, tmp_path / "chest.dcm").read_bytes()).json()[
            "ParentStudy"
        ]
        until(lambda: len(pacs.instances(chest.StudyInstanceUID)) == 5)
        assert pacs.http.post("/modalities/cxr/store", json=[study]).json()["FailedInstancesCount"] == 0
        site.settled()
        classes = sorted(parsed(each).SOPClassUID for each in pacs.instances(chest.StudyInstanceUID))
    assert classes == sorted(
        [
            chest.SOPClassUID,
            uid.Comprehensive3DSRStorage,
            uid.BasicTextSRStorage,
            uid.SecondaryCaptureImageStorage,
            uid.GrayscaleSoftcopyPresentationStateStorage,
        ]
    )
    assert site.sql("SELECT reason_code FROM images ORDER BY id") == [(None,), *[("own_output",)] * 4]


def test_nothing_is_lost_or_doubled_by_kills(new_site, pacs, ris):
    site, rng, stop, acknowledged = (
        new_site(destinations=[dicom(pacs.port), mllp(ris.port)]),
        random.Random(1),
        threading.Event(),
        [],
    )

    def send():
        while not stop.is_set():
            chest = image()
            until(lambda: site.send(chest) == 0)  # noqa: B023
            acknowledged.append(chest.StudyInstanceUID)

    site.start()
    senders = [threading.Thread(target=send, daemon=True) for _ in range(3)]
    for sender in senders:
        sender.start()
    for _ in range(4):
        goal = len(acknowledged) + rng.randint(4, 14)
        until(lambda: len(acknowledged) >= goal)  # noqa: B023
        stop.wait(rng.uniform(0, 0.1))
        site.stop(signal.SIGKILL)
        site.start()
    stop.set()
    for sender in senders:
        sender.join()
    site.settled()
    reports, messages = defaultdict(set), defaultdict(set)
    for arrival in pacs.arrivals:
        reports[parsed(arrival.payload).StudyInstanceUID].add(parsed(arrival.payload).SOPInstanceUID)
    for message in orus(ris):
        messages[message["OBX1.F5"]].add((message["MSH.F10"], message["OBX3.F5"]))
    assert {
        study: (len(reports[study]), [state for _, state in messages[study]]) for study in acknowledged
    } == dict.fromkeys(acknowledged, (1, ["flagged"]))


def test_a_dead_pacs_delays_no_flag_and_gets_its_backlog_after_a_weekend(new_site, ris):
    port = free_port()
    site = new_site(destinations=[dicom(port), mllp(ris.port)]).start()
    assert [site.send(image()) for _ in range(3)] == [0] * 3
    until(lambda: len(ris.arrivals) == 3 and site.events("delivery_deferred"))
    assert "cannot connect" in site.cli("status").stdout
    assert site.stop() == 0
    site.sql("UPDATE outbox SET attempts = 20000, created_at = created_at - 260000")
    with contextlib.closing(Pacs(port)) as pacs:
        site.start().settled()
    assert len(pacs.arrivals) == 3


def test_the_daemon_connects_only_to_what_is_configured(new_site, pacs, ris, tmp_path):
    site = new_site(destinations=[dicom(pacs.port), mllp(ris.port)], web={"port": free_port()})
    site.start(
        prefix=[
            program("strace"),
            "-f",
            "--seccomp-bpf",
            "-e",
            "trace=connect,sendto,sendmsg,sendmmsg",
            "-o",
            tmp_path / "trace",
        ]
    )
    assert site.send(image()) == 0
    site.settled()
    site.stop()
    peers = set(re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', (tmp_path / "trace").read_text()))
    lookups = {("0", "127.0.0.1"), ("0", "::1"), ("0", "0.0.0.0"), ("0", "::")}  # getaddrinfo's; they send nothing
    assert peers - lookups == {(str(pacs.port), "127.0.0.1"), (str(ris.port), "127.0.0.1")}


ALLOWED = {
    "analysed": {"flagged", "not_flagged"},
    "not_analysed or analysed": {"not_analysed", "flagged", "not_flagged"},
    "not_analysed or same verdict": {"not_analysed"},
}


def test_every_vendors_file_through_the_listener_and_analyze(new_site, ris):
    folder, site = shared("dicom"), new_site(destinations=[mllp(ris.port)]).start()
    printed = {line["path"]: line for line in map(json.loads, cxr("analyze", "--json", folder).stdout.splitlines())}
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        dataset = samples.from_file(folder / row["file"])
        assert site.send(dataset) == 0, row
        site.analysed()
        outcome = site.sql(
            f"SELECT outcome FROM images WHERE sop_instance_uid = '{dataset.SOPInstanceUID}' ORDER BY id"
        )[-1][0]
        allowed = {"flagged"} if "RG1" in row["file"] else ALLOWED.get(row["expected"], {row["expected"]})
        on_its_own = printed[str(folder / row["file"])]["outcome"]
        assert on_its_own in allowed, row
        if row["expected"] == "not_analysed or same verdict":  # it is a resend, so the first copy's result stands
            assert outcome == printed[str(folder / "torchxrayvision/siim-chest.dcm")]["outcome"], row
        else:
            assert outcome == on_its_own, row
    hip, leg = (pydicom.dcmread(folder / "wg04" / name) for name in ("RG2_JPLL.dcm", "RG3_J2KR.dcm"))
    del hip.BodyPartExamined
    site.settled()
    ris.arrivals.clear()
    names = [pydicom.dcmread(folder / f"fo-dicom/chr{name}.dcm") for name in ("Germ", "Greek", "H31", "Russ", "X2")]
    chests = [
        image(SpecificCharacterSet=each.SpecificCharacterSet, PatientName=str(each.PatientName)) for each in names
    ]
    for dataset in (hip, changed(leg, BodyPartExamined="CHEST"), *chests):
        assert site.send(dataset) == 0
        site.settled()
    assert [message["OBX3.F5"] for message in orus(ris)[:2]] == ["not_analysed"] * 2
    for message, source in zip(orus(ris)[2:], names, strict=True):
        assert [re.sub(r"\^+[AIP]$", "", name) for name in str(message.segment("PID")[5]).split("~")] == str(
            source.PatientName
        ).split("=")


def test_a_resend_in_another_encoding_and_a_late_correction(new_site, pacs, ris, tmp_path):
    site, chest = new_site(destinations=[dicom(pacs.port), mllp(ris.port)]).start(), image(StudyDate="20200101")
    run("dcmcjpeg", saved(chest, tmp_path / "plain.dcm"), tmp_path / "packed.dcm")
    storescu(site, tmp_path / "plain.dcm")
    storescu(site, "-xs", tmp_path / "packed.dcm")
    site.settled()
    assert (len(pacs.arrivals), len(ris.arrivals), len(list(site.config.data_dir.rglob("*.dcm")))) == (1, 1, 1)
    site.configure(eligibility={"max_study_age_days": 7})
    site.reload()
    assert (
        site.send(changed(chest, PatientID="RIGHT"))
        == site.send(image(StudyDate="20200101"))
        == site.send(image(leg_pixels()))
        == 0
    )
    site.settled()
    assert [(each["PID.F3"], each["OBX3.F5"]) for each in orus(ris) if each["OBX1.F5"] == chest.StudyInstanceUID] == [
        (chest.PatientID, "flagged"),
        (chest.PatientID, "withdrawn"),
        ("RIGHT", "flagged"),
    ]
    assert site.sql("SELECT reason_code FROM images ORDER BY id")[-2:] == [("old_study",), ("not_frontal_chest",)]


def test_the_demo(tmp_path):
    shown = cxr("demo").stdout
    assert re.search(r"Chest, uncompressed +Flagged .* SR, ORU +\d+ ms", shown)
    assert re.search(r"Leg +Ignored", shown)
    assert re.search(r"OBR\|1\|P3001\|F4001\|.*\n.*S\^Stat", shown)
    assert "SR, says:\n  FLAGGED: suspected lung opacity" in shown
    assert "with the frontal of 2004-03-01" in shown
    (tmp_path / "notes.txt").write_text("not an image")
    Image.fromarray((chest_pixels() >> 4).astype("u1")).save(tmp_path / "own.png")
    shown = cxr("demo", tmp_path).stdout
    assert re.search(r"own.png +Flagged", shown)
    assert re.search(r"notes.txt +Not sent", shown)


def test_corrections_with_another_window_or_an_ineligible_header_and_a_misdated_film(new_site, ris):
    limits = {"max_study_age_days": 7, "report_as_not_analysed": ["old_study"]}
    site = new_site(destinations=[mllp(ris.port)], eligibility=limits).start()
    chest = image(PatientID="A", WindowCenter=2048, WindowWidth=4096)
    for dataset in (
        chest,
        changed(chest, PatientID="B", WindowCenter=3300, WindowWidth=600),
        changed(chest, PatientID="C", BodyPartExamined="RIBS"),
        image(PatientID="D", StudyDate="20000101"),
    ):
        assert site.send(dataset) == 0
        site.settled()
    told = [f"{each['PID.F3']} {each['OBX3.F5']}" for each in orus(ris)]
    assert told == ["A flagged", "A withdrawn", "B flagged", "B withdrawn", "D not_analysed"]

    assert site.send(changed(chest, PatientID="A")) == 0
    site.settled()
    assert "a corrected identity came back" in site.cli("status").stdout
    site.cli("withdraw", chest.AccessionNumber)
    assert "conflict" not in site.cli("status").stdout
    site.cli("withdraw", chest.AccessionNumber, "--undo")
    site.settled()
    assert (orus(ris)[-1]["PID.F3"], orus(ris)[-1]["OBX3.F5"]) == ("A", "flagged")
    assert re.search(r"Withdrawn.*Flagged", site.cli("find", chest.StudyInstanceUID).stdout, re.S)
