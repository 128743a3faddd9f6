"""Queues, removal, the worklist and statistics, on both databases."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cxr_daemon.admin import scheduler
from cxr_daemon.config.settings import Retention
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import facts, images, jobs, outbox, removal, schema, statistics, worklist
from cxr_daemon.store.leases import Leases
from cxr_daemon.store.worklist import Filter
from cxr_daemon.web.quality import summarise
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, header, sibling
from tests.support.waiting import until


def deliver_all(bench):
    while bench.deliver("pacs") or bench.deliver("ris"):
        pass


def listed(bench, **wanted):
    return [row.header["patient_id"] for row in worklist.page(bench.database, Filter(**wanted), None, 50)[0]]


def test_each_job_is_claimed_once(bench):
    numbers = [bench.receive(header()) for _ in range(24)]

    def take(_):
        with jobs.claim(bench.leases) as job:
            return job.id

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(take, numbers)) == numbers


def test_a_lapsed_claim_cannot_finish(bench):
    bench.receive(header())
    with jobs.claim(bench.leases) as frozen:
        bench.database.change(schema.jobs.update().values(available_at=0))
        with jobs.claim(Leases(bench.database, "other")) as taken:
            assert taken.attempts == 2
            assert bench.settle(frozen, FLAGGED) == "lapsed"
            assert bench.settle(taken, FLAGGED) == "recorded"
    assert len(bench.messages("ris")) == 1


def test_a_restart_frees_its_own_claims_and_renewal_keeps_them(bench):
    bench.receive(header())
    with jobs.claim(bench.leases):
        bench.database.change(schema.jobs.update().values(available_at=0))
        bench.leases.renew(stuck_after=60)
        with jobs.claim(bench.leases) as held:
            assert held is None
    bench.leases.recover()
    with jobs.claim(bench.leases) as job:
        assert job


def test_copies_of_an_image_are_claimed_in_turn(bench):
    first = header()
    numbers = [bench.receive(each) for each in (first, first, header())]
    with jobs.claim(bench.leases) as one, jobs.claim(bench.leases) as two:
        assert (one.id, two.id) == (numbers[0], numbers[2])


def test_a_studys_messages_wait_for_each_other_but_not_for_others(bench):
    first = header()
    results = [bench.result(*each) for each in ((first, NOT_FLAGGED), (sibling(first), FLAGGED), (header(), FLAGGED))]
    with outbox.claim(bench.leases, "ris") as stuck:
        assert bench.deliver("ris").image_id == results[2].id
        assert bench.deliver("ris") is None
        outbox.finish(bench.database, stuck, "delivered")
    assert bench.deliver("ris").image_id == results[1].id


def test_a_retry_or_resend_never_clears_a_flag(bench):
    first = header()
    bench.result(first, NOT_FLAGGED)
    bench.deliver("ris", "failed")
    bench.result(sibling(first), FLAGGED)
    flag = bench.deliver("ris", "failed")
    assert outbox.queues(bench.database, ["ris"])[0].failed == 2
    assert outbox.retry(bench.database, "ris") == 1
    assert bench.deliver("ris").payload == flag.payload
    assert outbox.resend(bench.database, first.accession, "ris") == 1
    assert (bench.deliver("ris").payload, bench.deliver("ris")) == (flag.payload, None)


def test_retention_spares_what_is_unfinished_or_taught(bench):
    done, taught = bench.result(header(), FLAGGED), bench.result(header(), FLAGGED)
    worklist.mark(
        bench.database, taught.study_id, taught.id, True, {"label": "normal", "agrees": False, "user_name": "r"}
    )
    deliver_all(bench)
    failed = bench.result(header(), NOT_ANALYSED)
    bench.deliver("ris", "failed")
    unsent = bench.result(header(), FLAGGED)
    waiting = images.get(bench.database, bench.receive(header()))
    jobs.add_ignored(bench.database, header(), "PACS", Verdict(Outcome.IGNORED, "no", "no"))
    assert removal.expire(bench.database, bench.spool, Retention()) == {"files": 0, "results": 0, "ignored": 0}
    bench.age(40)
    assert removal.expire(bench.database, bench.spool, Retention()) == {"files": 1, "results": 0, "ignored": 1}
    assert [bench.spool.path(each.file).exists() for each in (done, taught)] == [False, True]
    assert outbox.resend(bench.database, done.header.accession) == 0
    bench.age(1000)
    assert removal.expire(bench.database, bench.spool, Retention()) == {"files": 1, "results": 2, "ignored": 0}
    assert all(bench.spool.path(each.file).exists() for each in (failed, unsent, waiting))
    assert (bench.count(schema.images), bench.count(schema.studies)) == (3, 2)


def test_only_true_orphans_go(bench):
    kept = bench.result(header(), FLAGGED)
    bench.age(2)
    paths = [bench.spool.path(name) for name in (kept.file, *(bench.spool.new_name() for _ in range(3)))]
    for path, days in zip(paths, (1, 1, 0, 9), strict=True):
        path.touch()
        os.utime(path, (0, time.time() - days * 86400))
    assert removal.remove_orphans(bench.database, bench.spool) == 1
    assert [path.exists() for path in paths] == [True, False, True, True]


def test_erasing_leaves_no_trace(bench):
    gone = bench.result(header(patient_id="GONE4711", patient_name="Vanished^Vera", issuer="A"), FLAGGED)
    namesake = bench.result(header(patient_id="GONE4711", issuer="B"), FLAGGED)
    assert removal.erase_patient(bench.database, bench.spool, "GONE4711", "A") == 1
    assert [bench.spool.path(each.file).exists() for each in (gone, namesake)] == [False, True]
    assert listed(bench, search="vanished") == []
    assert (bench.count(schema.outbox), bench.count(schema.studies)) == (2, 1)
    assert not any(b"vanished" in path.read_bytes().lower() for path in bench.config.data_dir.glob("*.sqlite*"))


def test_a_scheduled_job_gets_one_turn(bench):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: facts.take_turn(bench.database, "job", 60), range(8))) == 1


def test_the_scheduler_runs_every_job(bench):
    first = bench.result(header(), FLAGGED)
    deliver_all(bench)
    bench.age(20)
    with scheduler.scheduled(bench.database, bench.spool, lambda: bench.config, every=0.05):
        until(lambda: not bench.spool.path(first.file).exists())
        until(lambda: facts.of_kind(bench.database, "drift") and len(facts.of_kind(bench.database, "destination")) == 2)
    assert bench.count(schema.schedule) == len(scheduler.JOBS)


def test_the_worklist_order_and_its_filters(bench):
    cases = {
        "quiet": NOT_FLAGGED,
        "low": replace(FLAGGED, score=0.6, label="other_abnormal"),
        "blank": NOT_ANALYSED,
        "high": FLAGGED,
        "seen": FLAGGED,
    }
    seen = [
        bench.result(header(patient_id=name, patient_name=f"Müller^{name}son"), verdict)
        for name, verdict in cases.items()
    ][-1]
    assert worklist.mark(bench.database, seen.study_id, seen.id, True)
    assert listed(bench) == ["high", "low", "blank", "quiet", "seen"]
    assert listed(bench, label="covid19") == ["high", "seen"]
    assert listed(bench, state="flagged", is_read=False) == ["high", "low"]
    assert listed(bench, search="LOWS muller") == ["low"]
    assert listed(bench, search=seen.header.accession) == ["seen"]
    assert listed(bench, search="%") == listed(bench, since=time.time() + 9) == []


def test_a_new_flag_makes_a_read_study_unread(bench):
    first = bench.result(header(patient_id="P"), NOT_FLAGGED)
    worklist.mark(bench.database, first.study_id, first.id, True)
    bench.result(sibling(first.header), FLAGGED)
    assert not worklist.mark(bench.database, first.study_id, first.id, True)
    assert listed(bench, is_read=False) == ["P"]


def test_paging_meets_each_study_once(bench):
    rng = random.Random(1)
    for _ in range(23):
        image = bench.result(header(), rng.choice([FLAGGED, NOT_FLAGGED, NOT_ANALYSED]))
        worklist.mark(bench.database, image.study_id, image.id, rng.random() < 0.4)
    rows, cursor, _ = worklist.page(bench.database, Filter(), None, 3)
    while cursor:
        more, cursor, _ = worklist.page(bench.database, Filter(), cursor, 3)
        rows += more
    assert len(rows) == 23
    assert rows == worklist.page(bench.database, Filter(), None, 50)[0]


def test_quality_figures(bench):
    bench.result(header(device="A"), NOT_ANALYSED)
    bench.age(7)
    for verdict, device, label in (
        (FLAGGED, "A", "covid19"),
        (NOT_FLAGGED, "B", "covid19"),
        (NOT_FLAGGED, "B", "normal"),
    ):
        image = bench.result(header(device=device), verdict)
        opinion = {"label": label, "agrees": label == (verdict.label or "normal"), "user_name": "r"}
        worklist.mark(bench.database, image.study_id, image.id, True, opinion)
        images.record_candidate(bench.database, image.id, replace(FLAGGED, model="new/1"))
    quality = summarise(bench.database, 4)
    assert [(week.images, week.flagged, week.agreed) for week in quality.by_week] == [(3, 1, 2), (1, 0, 0)]
    assert [(device.name, device.scored) for device in quality.by_device] == [("A", 1), ("B", 2)]
    assert [(each.reason, each.by_device) for each in quality.refusals] == [("blank", {"A": 1})]
    (pair,) = quality.candidates
    assert (pair.both, pair.only_live, pair.only_candidate, pair.live_right, pair.candidate_right) == (1, 0, 2, 2, 2)
    assert statistics.outcomes_since(bench.database, time.time() - 60) == {"flagged": 1, "not_flagged": 2}
    assert len(statistics.judged(bench.database)) == 3
