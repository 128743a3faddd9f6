"""The sentences here are written for the tests, in the styles of several countries and dictation systems."""

import csv
import random
import textwrap
from collections import Counter

import pytest

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.errors import ConfigError
from cxr_daemon.quality.reports import Labeller
from tests.support import needs

SENTENCES = """
No focal consolidation, pleural effusion, or pneumothorax. =
No consolidation, large effusion or left pneumothorax. =
There is no focal opacity to suggest pneumonia. =
No pneumothorax, small left effusion. = effusion
No pneumothorax and a moderate right pleural effusion. = effusion
No pneumothorax, but there is a large effusion. = effusion
No pneumothorax with persistent bibasilar atelectasis. = atelectasis
Right lower lobe consolidation without effusion. = opacity
No right effusion. Small left effusion. = effusion
No effusion, heart is enlarged. = cardiomegaly
No effusion, pneumothorax or cardiac enlargement. =
Neither effusion nor pneumothorax is seen. =
Pleural effusion or pneumothorax is not seen. =
Consolidation, effusion, and pneumothorax are absent. =
The lungs are clear of infiltrates and free of nodules. =
The left pneumothorax has resolved. =
Pneumothorax, resolved. =
Resolved right pneumothorax. =
Interval resolution of the right pleural effusion. =
Previously seen opacity is no longer visible. =
The left effusion and right pneumothorax have resolved. =
The effusion persists and the pneumothorax has resolved. = effusion
The pneumothorax has resolved, with a small effusion remaining. = effusion
The left effusion has resolved while the right persists. = effusion
The right pneumothorax has resolved and the left is unchanged. = pneumothorax
The effusion has resolved on the left but persists on the right. = effusion
No pneumothorax, the left effusion has cleared, but the right has increased. = effusion
No effusion, and the right hemidiaphragm is unchanged. =
Cardiomegaly with resolved edema. = cardiomegaly
The effusion has nearly resolved. = effusion
The effusion has not resolved. = effusion
Near complete resolution of the left basal consolidation. = opacity
Resolving right lower lobe pneumonia. = opacity
Stable cardiomegaly. = cardiomegaly
No change in the right pleural effusion. = effusion
No significant interval change in moderate cardiomegaly and bibasilar atelectasis. = cardiomegaly atelectasis
No increase in size of the left apical pneumothorax. = pneumothorax
The nodule has not changed. = nodule_mass
A 9 mm nodule, not seen on the prior study. = nodule_mass
A 1.2 cm nodule that was not previously seen. = nodule_mass
The nodule is not calcified. = nodule_mass
Left basal opacity, which may represent atelectasis. = opacity atelectasis?
Left basal opacity is likely atelectasis. = opacity atelectasis?
Atelectasis versus pneumonia. = atelectasis? opacity?
Bibasilar atelectasis vs. scarring. = atelectasis?
A small effusion cannot be excluded. = effusion?
Cannot rule out a tiny apical pneumothorax. = pneumothorax?
Bibasilar atelectasis, though pneumonia is not excluded. = atelectasis opacity?
No pneumothorax, possible small effusion. = effusion?
Possible pneumonia, small left effusion. = opacity? effusion
?Small left effusion. = effusion?
Findings are concerning for pneumonia. = opacity?
Findings consistent with pulmonary oedema. = opacity
The heart is not enlarged. =
The cardiac silhouette is mildly enlarged. = cardiomegaly
Moderate enlargement of the cardiac silhouette persists. = cardiomegaly
Heart size is stable, mildly enlarged. = cardiomegaly
The heart and mediastinum are enlarged. = cardiomegaly
Heart size is at the upper limits of normal. =
Normal heart size with enlarged pulmonary arteries. =
The heart is stable and the hila are enlarged. Lungs clear. =
Borderline heart size. = cardiomegaly?
Heart: Enlarged. = cardiomegaly
Pneumothorax: None. =
Pleural effusion: absent. Pneumothorax: present. = pneumothorax
Small pericardial effusion. =
Lungs are clear. Soft tissue edema and vertebral collapse. =
Right hydropneumothorax. = effusion pneumothorax
Left lower lobe collapse/consolidation. = atelectasis? opacity?
Patchy air-space shadowing in the right mid zone. = opacity
Spiculated 3 cm right upper lobe mass. = nodule_mass
Lungs are clear. If there is concern for pneumothorax, obtain an expiratory view. =
Lungs are clear. CT is advised to exclude a nodule. =
In this patient with a history of pneumonia, the lungs are clear. =
Right basal pneumonia; follow up to ensure resolution. = opacity
Evaluation of the lung bases is limited by small bilateral effusions. = effusion
Without a prior study, the age of this nodule is unknown. = nodule_mass
Large effusion with no mediastinal shift and adjacent atelectasis. = effusion atelectasis
The pneumothorax has been evacuated. =
Neg for PTX. =
No new consolidation. Unchanged small effusions. = effusion
"""

REPORTS = {
    "INDICATION: Pneumonia. Effusion?\nFINDINGS: Lungs are clear.": "",
    "HISTORY: cough, rule out pneumothorax FINDINGS: Small effusion. IMPRESSION: As above.": "effusion",
    "Clinical details: fever ?pneumonia\n\nThe lungs are clear. Heart size is normal.": "",
    "Clinical history: pneumothorax. The lungs are clear. No pneumothorax.": "",
    "CLINICAL HISTORY\nKnown mass.\nEffusion.\n\nFINDINGS\nLungs clear.\n\nIMPRESSION\nNormal.": "",
    "Indication - effusion\nFindings - cardiomegaly": "cardiomegaly",
    "INDICATION: mass\nCOMPARISON: None.\nLeft basal atelectasis.\nIMPRESSION: See above.": "atelectasis",
    "INDICATION: effusion\nLungs: Right nodule.\nPleura: No effusion.\nHeart: Normal.": "nodule_mass",
    "FINDINGS: Lungs clear.\nRECOMMENDATION: CT for nodule screening.": "",
    "No effusion\nRight pneumothorax": "pneumothorax",
    "no effusion\nright pneumothorax": "pneumothorax",
    "IMPRESSION:\n1. No effusion\n2. Right pneumothorax": "pneumothorax",
    "FINDINGS: No pneumothorax.\nADDENDUM: On review there is a small right pneumothorax.": "pneumothorax",
    "FINDINGS: Right nodule. Cardiomegaly.\nAddendum 03/04/2026 10:15: There is no nodule.": "cardiomegaly",
    "FINDINGS: Right nodule.\n*** ADDENDUM ***\nIMPRESSION: The nodule is a nipple shadow.": "",
    "Right nodule. Cardiomegaly.\n\nAddendum by Dr. Roe. There is no nodule.": "cardiomegaly",
    "ADDENDUM: There is no pneumothorax.\nFINDINGS: Small pneumothorax. Small effusion.": "effusion",
    "FINDINGS: Left effusion.\nADDENDUM: Results were telephoned to the ward.": "effusion",
    "FINDINGS: No effusion.\nADDENDUM: The original report stated no effusion. There is an effusion.": "effusion",
}


@pytest.fixture(scope="module")
def labeller():
    return Labeller()


def found(labels):
    assert set(labels.findings) == set(FindingName)
    marks = {"present": "", "uncertain": "?"}
    return {name + marks[each.presence] for name, each in labels.findings.items() if each.presence != "absent"}


@pytest.mark.parametrize("line", SENTENCES.strip().splitlines())
def test_a_sentence_is_read_as_a_radiologist_means_it(labeller, line):
    sentence, _, expected = line.partition(" =")
    assert found(labeller.label(sentence)) == set(expected.split())


@pytest.mark.parametrize("report", REPORTS)
def test_only_observations_count_and_an_addendum_overrules(labeller, report):
    assert found(labeller.label(report)) == set(REPORTS[report].split())
    assert found(labeller.label(report.replace("\n", "\r\n").upper())) == set(REPORTS[report].split())


@pytest.mark.parametrize("seed", range(20))
def test_sentences_keep_their_meaning_together_and_wrapped_at_any_width(labeller, seed):
    rng = random.Random(seed)
    lines = [line.partition(" =") for line in rng.sample(SENTENCES.strip().splitlines(), 6)]
    expected = {name for _, _, names in lines for name in names.split()}
    expected -= {f"{name}?" for name in expected}
    text = " ".join(sentence for sentence, _, _ in lines)
    for styled in (text, text.upper()):
        assert found(labeller.label(f"FINDINGS:\n{textwrap.fill(styled, rng.randrange(60, 90))}")) == expected


@pytest.mark.parametrize(
    "report",
    [
        "",
        "See the CT report of today.",
        "No significant change.",
        "INDICATION: Cough. Pneumonia.",
        "Kein Pneumothorax. Kein Infiltrat.",
        "Pas de pneumothorax.",
        "Sin cardiomegalia ni atelectasias.",
        "EXAM: Left knee. FINDINGS: Small effusion. No fracture.",
        "No fracture.",
        "No effusion. " * 10_000,
    ],
    ids=lambda report: report[:30],
)
def test_a_report_that_is_not_understood_has_no_label(labeller, report):
    labels = labeller.label(report)
    assert (labels.findings, labels.abnormal, bool(labels.reason)) == ({}, None, True)


@pytest.mark.parametrize(
    ("report", "abnormal"),
    [
        ("Normal.", False),
        ("No acute cardiopulmonary process.", False),
        ("Lungs are clear. Old healed rib fracture. Calcified granuloma.", False),
        ("Severe emphysema. No acute cardiopulmonary process.", True),
        ("Possible effusion.", True),
        ("No pneumothorax after the line was placed.", None),
        ("Tubes are unchanged. No new consolidation.", None),
        ("Tubular structure at the right base. The lungs are otherwise clear. No effusion.", None),
        ("Heart size is normal. The bones show no acute abnormality.", None),
    ],
)
def test_a_chest_is_normal_only_if_the_report_clears_it(labeller, report, abnormal):
    assert labeller.label(report).abnormal is abnormal


def test_each_label_has_its_sentence_and_only_sure_ones_are_known(labeller):
    labels = labeller.label("FINDINGS: No pneumothorax. There is a small\neffusion. Possible nodule.")
    assert labels.findings["effusion"].sentence == labels.abnormal_sentence == "There is a small effusion."
    assert labels.findings["pneumothorax"] == ("absent", "No pneumothorax.")
    assert "nodule_mass" not in labels.label.findings
    assert labeller.label("No pneumothorax.").label is None


def test_a_site_extends_or_replaces_the_phrases(tmp_path):
    german = '[findings]\neffusion = ["*erguss"]\npneumothorax = ["pneumothorax"]\n[cues]\nno_before = ["kein|keine"]\n'
    path = tmp_path / "phrases.toml"
    path.write_text(german)
    assert found(Labeller(path).label("Kein Pneumothorax. Pleuraerguß rechts.")) == {"effusion"}
    assert found(Labeller(path).label("Cardiomegaly.")) == {"cardiomegaly"}
    path.write_text(f"replace = true\n{german}")
    assert found(Labeller(path).label("Kein Pneumothorax. Pleuraerguss rechts.")) == {"effusion"}
    assert Labeller(path).label("Cardiomegaly.").findings == {}
    path.write_text('[findings]\nefusion = ["erguss"]')
    with pytest.raises(ConfigError, match=r"the nearest is findings\.effusion"):
        Labeller(path)


def test_the_labels_agree_with_the_codes_of_open_i(labeller):
    counts = Counter()
    with needs.shared("reports.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            named = {name for name, each in labeller.label(row["report"]).findings.items() if each.presence != "absent"}
            counts.update((name in named, row[name] == "1") for name in FindingName)
    assert 2 * counts[True, True] / (2 * counts[True, True] + counts[True, False] + counts[False, True]) > 0.93
