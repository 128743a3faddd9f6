from datetime import datetime

import pytest

from cxr_daemon.errors import LabelError
from cxr_daemon.quality.pilot.table import read_entries
from cxr_daemon.quality.pilot.times import read_time
from cxr_daemon.quality.reports import Labeller


@pytest.fixture
def read(tmp_path):
    labeller = Labeller()

    def read(text, day_first=None):
        (tmp_path / "reports.csv").write_text(text, "utf-8")
        return read_entries(tmp_path / "reports.csv", labeller, day_first)

    return read


def test_ready_labels_overrule_reports_and_each_unusable_row_has_its_reason(read):
    entries, unused = read(
        "\ufeffChest pilot\n\nAccession No.;Report Text;Label;Effusion;Patient Class\n"
        "007;Cardiomegaly.;;;E\n"
        "A2;Cardiomegaly.;Normal;;Inpatient\n"
        "A3;Lungs are clear.;;1;\n"
        "A4;Cardiomegaly.;1;0;\n"
        "007;Cardiomegaly.;;;E\n"
        "A5;See CT.;;;\n"
        ";Lungs are clear.;;;\n"
        "1,23E+11;Lungs are clear.;;;\n"
        "A*;Lungs are clear.;;;\n"
        "A6;;fine;;\n"
        "A7;;normal;1;\n"
        "A8;;normal;;\n"
        "A8;;abnormal;;\n"
    )
    found = [
        (each.accession, each.label.abnormal, each.label.labelled_by, [k for k, v in each.label.findings.items() if v])
        for each in entries
    ]
    assert found == [
        ("007", True, "machine", ["cardiomegaly"]),
        ("A2", False, "table", []),
        ("A3", True, "table", ["effusion"]),
        ("A4", True, "table", ["cardiomegaly"]),
    ]
    assert [each.patient_class for each in entries] == ["emergency", "inpatient", "", ""]
    causes = ["earlier row", "says nothing", "no accession", "rounded", "other studies", "not normal", "marked present"]
    reasons = {row.number: row.reason for row in unused}
    assert sorted(reasons) == list(range(8, 17))
    assert all(cause in reasons[number] for number, cause in enumerate([*causes, "other labels", "other labels"], 8))


def test_a_table_of_accession_numbers_alone_has_no_labels(read):
    entries, unused = read("accession\nA1\nA2\n")
    assert ([each.label for each in entries], unused) == ([None, None], [])


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-04 14:05",
        "2026-03-04T14:05:00",
        "202603041405",
        "4.3.2026 14:05",
        "04/03/26 2:05 PM",
        "4 Mar 2026, 14:05",
    ],
)
def test_a_time_is_read_as_people_write_it(cell):
    assert read_time(cell, day_first=True) == datetime(2026, 3, 4, 14, 5).timestamp()


def test_a_date_that_reads_two_ways_is_not_guessed(read):
    table = "accession,label,arrived\nA1,1,03/04/2026 10:00\n"
    with pytest.raises(LabelError, match="--day-first"):
        read(table)
    march = datetime(2026, 3, 4, 10).timestamp()
    assert read(table, day_first=False)[0][0].arrived == read(f"{table}A2,0,03/25/2026 10:00\n")[0][0].arrived == march
    with pytest.raises(LabelError, match="row 2: arrived is '2026-03-04'"):
        read("accession,label,arrived\nA1,1,2026-03-04\n")


def test_an_open_quotation_mark_does_not_swallow_the_rows_below_it(read):
    with pytest.raises(LabelError, match="row 2: a quotation mark is opened and never closed"):
        read('accession,report\nA1,"Lungs are clear.\nA2,Large effusion.\n')
