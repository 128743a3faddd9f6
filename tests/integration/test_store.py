"""Queues, removal, the worklist and statistics, on both databases."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cxr_daemon.admin import scheduler
from cxr_daemon.config.settings import Retention
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import deliveries, facts, images, jobs, outbox, removal, results, schema, statistics, worklist
from cxr_daemon.store.leases import Leases
from cxr_daemon.store.worklist import Filter
from cxr_daemon.web.quality import summarise
from cxr_daemon.workflow.recorder import Ending
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, configuration, header, sibling
from tests.support.site import dicom, mllp
from tests.support.waiting import until


def listed(bench, **wanted):
    return [each.order.details.patient_id for each in worklist.page(bench.database, Filter(**wanted), None, 50).entries]


def test_work_that_fails_is_rolled_back_and_costs_no_other_that_shares_its_sync(bench):
    def add(number):
        def work(transaction):
            images.add(transaction, header(patient_id=f"P{number}"), "PACS", None, Purpose.LIVE)
            if number % 3 == 0:
                raise ValueError(number)
            return number

        try:
            return bench.database.write_together(work)
        except ValueError as error:
            return -error.args[0]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(add, range(1, 100)))
    assert answers == [number if number % 3 else -number for number in range(1, 100)]
    stored = [row.patient_id for row in bench.database.rows(schema.images.select())]
    assert sorted(stored) == sorted(f"P{number}" for number in answers if number > 0)


def test_each_job_is_claimed_once(bench):
    numbers = [bench.receive(header()) for _ in range(24)]

    def take(_):
        with jobs.claim(bench.leases) as job:
            return job.image_id

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(take, numbers)) == numbers


def test_a_lapsed_claim_cannot_finish(bench):
    bench.receive(header())
    with jobs.claim(bench.leases) as frozen:
        bench.database.change(schema.jobs.update().values(available_at=0))
        with jobs.claim(Leases(bench.database, "other")) as taken:
            assert taken.attempts == 2
            assert bench.settle(frozen, FLAGGED).ending == Ending.LAPSED
            assert bench.settle(taken, FLAGGED).ending == Ending.RECORDED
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
        assert (one.image_id, two.image_id) == (numbers[0], numbers[2])


def test_live_images_go_first_and_take_their_earlier_copies_along(bench):
    copied = header()
    caught_up, prior = (bench.receive(header(), purpose=purpose) for purpose in (Purpose.CATCH_UP, Purpose.PRIOR))
    earlier, live = bench.receive(copied, purpose=Purpose.CATCH_UP), bench.receive(copied)
    taken = []
    for _ in range(4):
        with jobs.claim(bench.leases) as job:
            taken.append(job.image_id)
            bench.settle(job, NOT_FLAGGED)
    assert taken == [earlier, live, prior, caught_up]


def test_a_clock_that_steps_back_stalls_nothing(bench):
    bench.result(header(), FLAGGED)
    outbox.defer(bench.database, bench.claim("ris"), "no answer", 15, may_have_arrived=True)
    bench.receive(header())
    with jobs.claim(bench.leases) as job:
        jobs.release(bench.database, job, delay=15, counts=True)
    assert facts.take_turn(bench.database, "job", 60)
    assert bench.claim("ris") is None
    for table in (schema.jobs, schema.outbox):  # Every stored time is now an hour ahead of the clock.
        ahead = {name: table.c[name] + 3600 for name in ("available_at", "changed_at")}
        bench.database.change(table.update().values(ahead))
    bench.database.change(schema.schedule.update().values(due_at=schema.schedule.c.due_at + 3600))
    with jobs.claim(bench.leases) as job:
        assert job
    assert bench.deliver("ris")
    assert facts.take_turn(bench.database, "job", 60)


def test_an_orders_messages_wait_for_each_other_but_not_for_others(bench):
    first = header()
    bench.result(first, NOT_FLAGGED)
    under_way = bench.claim("ris")
    raised, other = bench.result(sibling(first), FLAGGED), bench.result(header(), FLAGGED)
    assert bench.deliver("ris").image_id == other.id
    assert bench.deliver("ris") is None
    outbox.mark_delivered(bench.database, under_way)
    assert bench.deliver("ris").image_id == raised.id


def test_flags_and_withdrawals_go_before_a_backlog(bench):
    wrong = bench.result(header(), NOT_FLAGGED)
    bench.deliver_all()
    backlog = [bench.result(header(), NOT_FLAGGED).id for _ in range(3)]
    caught_up, flagged = bench.result(header(), FLAGGED, purpose=Purpose.CATCH_UP), bench.result(header(), FLAGGED)
    bench.result(replace(wrong.header, patient_id="RIGHT"), NOT_FLAGGED)
    for destination in ("ris", "pacs"):
        sent = [bench.deliver(destination).image_id for _ in range(7)]
        assert sent == [flagged.id, wrong.id, caught_up.id, *backlog, wrong.id]


def test_a_retry_or_resend_never_clears_a_flag(bench):
    first = header()
    bench.result(first, NOT_FLAGGED)
    bench.deliver("ris")
    study = bench.result(sibling(first), FLAGGED).study_id
    flag = bench.deliver("ris", "failed")
    assert deliveries.queues(bench.database, ["ris"])[0].failed == 1
    assert deliveries.retry(bench.database, "ris") == 1
    assert bench.deliver("ris").message == flag.message
    assert deliveries.resend(bench.database, [study], "ris") == 1
    assert (bench.deliver("ris").message, bench.deliver("ris")) == (flag.message, None)


def test_retention_spares_what_is_unfinished_or_taught(bench):
    done, taught = bench.result(header(), FLAGGED), bench.result(header(), FLAGGED)
    bench.judge(taught, "normal")
    bench.deliver_all()
    failed = bench.result(header(), NOT_ANALYSED)
    bench.deliver("ris", "failed")
    unsent = bench.result(header(), FLAGGED)
    waiting = images.get(bench.database, bench.receive(header()))
    images.add_ignored(bench.database, header(), "PACS", Verdict(Outcome.IGNORED, "no", "no"))
    assert removal.expire(bench.database, bench.spool, Retention()) == {"files": 0, "results": 0, "ignored": 0}
    bench.age(40)
    assert removal.expire(bench.database, bench.spool, Retention()) == {"files": 1, "results": 0, "ignored": 1}
    assert [bench.spool.path(each.file).exists() for each in (done, taught)] == [False, True]
    assert deliveries.resend(bench.database, [done.study_id]) == 0
    bench.age(1000)
    assert removal.expire(bench.database, bench.spool, Retention()) == {"files": 1, "results": 2, "ignored": 0}
    assert all(bench.spool.path(each.file).exists() for each in (failed, unsent, waiting))
    assert [bench.count(table) for table in (schema.images, schema.studies, schema.orders, schema.patients)] == [
        3,
        2,
        2,
        2,
    ]


def test_a_corrected_study_expires_with_its_image(bench):
    wrong = bench.result(header(), FLAGGED)
    bench.age(731)
    bench.result(replace(wrong.header, patient_id="RIGHT"), FLAGGED)
    bench.deliver_all()
    removal.expire(bench.database, bench.spool, Retention())
    assert [bench.count(table) for table in (schema.images, schema.studies, schema.outbox, schema.patients)] == [0] * 4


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


def test_erasing_the_wrong_patient_spares_the_corrected_image(bench):
    wrong = bench.result(header(patient_id="WRONG1", patient_name="Vanished^Vera"), FLAGGED)
    bench.deliver_all()
    right = bench.result(replace(wrong.header, patient_id="RIGHT", patient_name="Kept^Karl"), FLAGGED)
    assert removal.erase_patient(bench.database, bench.spool, "WRONG1") == 0
    assert images.get(bench.database, right.id) == right
    assert [path.name for path in bench.spool.root.rglob("*.dcm")] == [bench.spool.path(right.file).name]
    assert not any(b"vanished" in path.read_bytes().lower() for path in bench.config.data_dir.glob("*.sqlite*"))


def test_the_copy_from_an_upgrade_follows_retention_and_erase(bench):
    bench.result(header(patient_id="GONE"), FLAGGED)
    (folder := bench.config.data_dir / "backups").mkdir()
    for name, days in (("old.sqlite", 15), ("new.sqlite", 1)):
        (folder / name).touch()
        os.utime(folder / name, (0, time.time() - days * 86400))
    removal.expire(bench.database, bench.spool, Retention())
    assert [path.name for path in folder.iterdir()] == ["new.sqlite"]
    removal.erase_patient(bench.database, bench.spool, "GONE")
    assert not list(folder.iterdir())


def test_a_scheduled_job_gets_one_turn(bench):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: facts.take_turn(bench.database, "job", 60), range(8))) == 1


def test_the_scheduler_runs_every_job(bench, pacs, ris):
    bench.config = configuration(data_dir=str(bench.config.data_dir), destinations=[dicom(pacs.port), mllp(ris.port)])
    first = bench.result(header(), FLAGGED)
    bench.deliver_all()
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
    page = worklist.page(bench.database, Filter(), None, 3)
    entries = page.entries
    while page.next:
        page = worklist.page(bench.database, Filter(), page.next, 3)
        entries += page.entries
    assert len(entries) == 23
    assert entries == worklist.page(bench.database, Filter(), None, 50).entries


def test_quality_figures(bench):
    bench.result(header(device="A"), NOT_ANALYSED)
    bench.age(7)
    for verdict, device, label in (
        (FLAGGED, "A", "covid19"),
        (NOT_FLAGGED, "B", "covid19"),
        (NOT_FLAGGED, "B", "normal"),
    ):
        image = bench.result(header(device=device), verdict)
        bench.judge(image, label)
        results.record_candidate(bench.database, image.id, "new/1", FLAGGED)
    quality = summarise(bench.database, 4)
    assert [(week.images, week.flagged, week.agreed) for week in quality.by_week] == [(3, 1, 2), (1, 0, 0)]
    assert [(device.name, device.scored) for device in quality.by_device] == [("A", 1), ("B", 2)]
    assert [(each.reason, each.by_device) for each in quality.refusals] == [("blank", {"A": 1})]
    (pair,) = quality.candidates
    assert (pair.both, pair.only_live, pair.only_candidate, pair.live_right, pair.candidate_right) == (1, 0, 2, 2, 2)
    assert statistics.outcomes_since(bench.database, time.time() - 60) == {"flagged": 1, "not_flagged": 2}
    assert (quality.total.abnormal, quality.total.abnormal_flagged, quality.total.normal_not_flagged) == (2, 1, 1)
