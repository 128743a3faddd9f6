"""Search terms, the form of the audit trail's details, and what a reader's answer means."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxr_daemon.domain import audit
from cxr_daemon.domain.audit import Kind, Subject
from cxr_daemon.domain.judging import judge
from cxr_daemon.domain.search import is_match, readings, terms
from tests.support.web import showing


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("Sørensen^Åse", "soerensen aase"),
        ("Müller^Zoë", "Mueller, Zoe"),
        ("Đorđević^Milan", "Djordjevic"),
        ("Sorensen", "Sørensen"),
        ("OBrien", "O'Brien"),
        ("O\u2019Brien", "o brien"),
        ("van der Berg^Jan", "vanderberg"),
        ("Smith-Jones^Ann", "jones ann"),
        ("Yamada^Tarou=山田^太郎", "山田"),
        ("Weiß", "WEISS"),
    ],
)
def test_a_name_is_found_as_people_type_it(stored, typed):
    assert is_match(readings(typed), terms(stored))


@pytest.mark.parametrize(
    ("stored", "typed"),
    [("0012345", "12345"), ("12345", "0012345"), ("12-345-6", "123456"), ("123456", "123 456"), ("MRN007", "mrn7")],
)
def test_a_number_is_found_without_its_zeros_or_hyphens(stored, typed):
    assert is_match(readings(typed), terms("", stored))


@pytest.mark.parametrize("typed", ["ensen", "Sorensen Bo", "1203", "%", ""])
def test_other_searches_find_nothing(typed):
    assert not is_match(readings(typed), terms("Sørensen^Åse", "00123"))


@given(st.text(max_size=30), st.text(max_size=16))
def test_whatever_is_stored_is_found_by_itself(name, number):
    for typed in (name, number):
        assert not readings(typed) or is_match(readings(typed), terms(name, number))


@given(st.sampled_from(Kind), st.lists(st.integers(1, 2**50), unique=True), st.text() | st.just("study 9: images 4"))
def test_a_remark_never_changes_what_a_detail_names(kind, numbers, remark):
    detail = audit.about(kind, numbers, remark)
    assert audit.subjects(detail) == [Subject(kind, number) for number in numbers]
    assert audit.remark(detail) == remark


def test_the_details_of_the_first_release_are_understood():
    assert audit.subjects("study 3, image 7") == [("study", 3), ("image", 7)]
    assert audit.subjects("study 3: covid19") == [("study", 3)]
    assert audit.subjects("73 images") == audit.subjects("images ") == audit.subjects("study room 2") == []


@pytest.mark.parametrize(
    ("flagged", "label", "stated", "expected"),
    [
        (["opacity"], None, {}, ("other_abnormal", {"opacity"}, True)),
        (["opacity"], None, {"opacity": False}, ("normal", set(), False)),
        (["opacity", "effusion"], None, {"opacity": False}, ("other_abnormal", {"effusion"}, False)),
        (["opacity"], None, {"pneumothorax": True}, ("other_abnormal", {"opacity", "pneumothorax"}, True)),
        ([], None, {"pneumothorax": True}, ("other_abnormal", {"pneumothorax"}, False)),
        ([], "normal", {}, ("normal", set(), True)),
        (["opacity"], "covid19", {}, ("covid19", set(), False)),
    ],
)
def test_an_answer_is_completed_from_what_the_model_said(flagged, label, stated, expected):
    found = judge(showing(*flagged), label, stated)
    assert (found.label, set(filter(found.findings.get, found.findings)), found.agrees) == expected
