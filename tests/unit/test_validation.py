import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from cxr_daemon.domain.thresholds import Rule, Traits, rule_for, view_in
from cxr_daemon.errors import LabelError
from cxr_daemon.quality.validation import text
from cxr_daemon.quality.validation.assessment import assess
from cxr_daemon.quality.validation.cases import Grouping, combined
from cxr_daemon.quality.validation.folder import write_folder
from cxr_daemon.quality.validation.proposals import LEAST_ABNORMAL, propose
from cxr_daemon.quality.validation.replay import replay, waits
from cxr_daemon.quality.validation.report import Unused, require_scores, validate
from tests.support.cases import case, hospital


@pytest.fixture(scope="module")
def cases():
    return hospital(1200)


def test_the_figures_of_a_few_cases_are_those_counted_by_hand():
    scores = [(True, 0.9), (True, 0.6), (True, 0.3), (True, None), (False, 0.7), (False, 0.2), (False, 0.1)]
    found = assess("m/1", [case(0, *each) for each in [*scores, (False, None), (None, 0.8)]], 0.9)
    rates = found.overall.rates
    assert (found.overall.positives, found.overall.negatives, found.overall.unscored) == (4, 4, 2)
    assert [each.value for each in vars(rates).values()] == pytest.approx([2 / 4, 2 / 3, 2 / 3, 2 / 4, 3 / 7])
    assert found.overall.auc.value == pytest.approx(7 / 9)
    assert found.roc[-1] == (1, 0.75)
    assert found.flag_shares.groups["all studies"][found.flag_shares.thresholds.index(0.5)] == 4 / 7
    assert "Too few cases" in found.proposal.reason


def test_groups_show_what_the_whole_hides(cases):
    found = assess("m/1", cases, 0.9)
    ap, pa = found.groups[Grouping.VIEW]
    assert ap.rates.sensitivity.low > found.overall.rates.sensitivity.value > pa.rates.sensitivity.high
    assert [group.name for group in found.groups[Grouping.AGE]] == ["under 18", "18 to 39", "40 to 64", "65 and over"]
    effusion, nodule = found.findings
    assert effusion.figures.auc.value > 0.95
    assert nodule.figures is None


def test_proposed_rules_keep_their_promise_on_new_cases(cases):
    proposal = propose(cases, 0.9)
    (plan,) = (plan for plan in proposal.plans if plan.name == proposal.recommended)
    assert [each.rule.name for each in plan.rules] == ["view AP", "view PA", "whole site"]
    rules = [each.rule for each in plan.rules]
    for proposed in plan.rules[:2]:
        new = [each for each in hospital(6000, seed=1) if each.label.abnormal and proposed.rule.fits(each.traits)]
        reached = np.mean([each.scoring.score >= rule_for(rules, each.traits).threshold for each in new])
        assert proposed.proposed.sensitivity.low < reached < proposed.proposed.sensitivity.high


def test_a_proposal_is_judged_on_cases_that_did_not_choose_it():
    """In the sample, the lowest abnormal score always gives a sensitivity of 100%."""
    ill = [case(number, True, 0.2 + number / 1000) for number in range(LEAST_ABNORMAL)]
    well = [case(0, False, 0.1999)] * 30
    assert propose(ill + well, 1).plans[0].proposed.sensitivity.value < 1
    assert propose(ill[1:] + well, 1).plans == propose(ill + well[1:], 1).plans == []
    assert "have no score" in propose(ill + well + [case(0, True, None)], 1).reason


def test_the_rule_with_most_conditions_wins_and_then_the_lowest():
    rules = [Rule(0.5), Rule(0.7, view="AP"), Rule(0.6, from_age=65), Rule(0.9, view="AP", device="Room 1")]
    assert rule_for(rules, Traits("AP", "ROOM 1", age=70)).name == "view AP, device Room 1"
    assert rule_for(rules, Traits("AP", age=70)).name == "age 65 and over"
    assert rule_for(rules, Traits("AP", age=64.9)).name == "view AP"
    assert rule_for(rules, Traits()).name == "whole site"
    assert rule_for(rules[1:], Traits()) is None
    assert [view_in("", "Thorax p.a."), view_in("AP Supine"), view_in("AP/PA"), view_in("apex")] == ["PA", "AP", "", ""]


def test_a_flagged_image_decides_for_its_study_even_with_a_lower_score():
    flagged, higher, blank = (case(0, True, score).scoring for score in (0.6, 0.4, None))
    assert combined([blank, replace(higher, score=0.8), flagged]) == (2, flagged)
    assert combined([blank, higher]) == (1, higher)


def test_the_replay_gives_the_waits_worked_out_by_hand():
    arrived, readings = np.array([0.0, 1, 2, 25]), np.array([10.0, 20, 30, 40])
    assert waits(arrived, readings, [(0, time) for time in arrived]).tolist() == [10, 19, 28, 15]
    assert waits(arrived, readings, [(2, 0), (2, 1), (0, 2), (0, 25)]).tolist() == [20, 39, 8, 5]


def test_the_replay_moves_waits_between_studies_and_makes_none(cases):
    abnormal, normal, missed = replay(cases)
    assert abnormal.ours.median < abnormal.first_come.median / 2
    assert missed.ours.median > missed.first_come.median
    totals = [
        sum(getattr(kind, order).mean * kind.studies for kind in (abnormal, normal))
        for order in ("as_it_was", "first_come", "ours")
    ]
    assert totals == pytest.approx([totals[0]] * 3)


def test_a_candidate_is_compared_on_the_cases_that_both_scored(cases):
    validation = validate("Made up.", cases, 0.9, candidate=hospital(1200, model="m/2", apart=4)[:600])
    (comparison,) = validation.comparisons
    assert comparison.abnormal + comparison.normal == 600
    assert comparison.auc.low > 0
    gained = len(comparison.newly_found) - len(comparison.newly_missed)
    assert comparison.sensitivity.value == gained / comparison.abnormal
    assert [json.loads(json.dumps(each))["model"] for each in text.as_json(validation)] == ["m/1", "m/2"]
    assert "m/2 against m/1" in "\n".join(text.lines(validation))


def test_cases_that_all_lack_a_score_give_their_cause_and_no_figures():
    with pytest.raises(LabelError, match=r"the image is blank \(2\)"):
        require_scores([case(1, True, None), case(2, False, None)], [])


def test_the_files_need_nothing_else_hold_no_identity_and_keep_text_as_text(cases, tmp_path):
    device = '=HYPERLINK("x");<script>'
    hostile = replace(cases[0], traits=Traits(device=device, age=97), identity={"accession": "@ACC0"})
    validation = validate("Made up.", [hostile, *cases[1:]], 0.9, unused=[Unused(7, "ACC9999", "it was not found")])
    write_folder(validation, tmp_path, identify=False)
    assert not any("ACC" in path.read_text() for path in tmp_path.iterdir())
    page = (tmp_path / "report.html").read_text()
    assert not re.search(r"<script|<link|<img|src=|url\(|https?:", page)
    assert "&lt;script&gt;" in page
    write_folder(validation, tmp_path, identify=True)
    with (tmp_path / "cases.csv").open() as file:
        first, *rest = csv.DictReader(file)
    assert (first["accession"], first["device"][:2], first["age"], len(rest)) == ("'@ACC0", "'=", "65 and over", 1199)
    assert "ACC9999" in (tmp_path / "unused.csv").read_text()
