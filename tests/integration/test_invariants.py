"""Whatever happens, each receiver's last word on each order ends up as what the daemon holds.

A state machine plays sends, resends, corrections, second images, outages, restarts, renames and restores against a real
store, with a model RIS and a model PACS that read the real messages.
"""

import contextlib
import itertools
import shutil
from collections import defaultdict
from dataclasses import replace

import hypothesis.strategies as st
from hypothesis import settings
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from cxr_daemon.admin.backup import back_up, restore
from cxr_daemon.domain.findings import Finding, FindingName
from cxr_daemon.domain.orders import severity
from cxr_daemon.store import deliveries, images, jobs, outbox
from cxr_daemon.store.opening import open_store
from tests.support.bench import FLAGGED, NOT_ANALYSED, NOT_FLAGGED, Bench, configuration, header
from tests.support.images import parsed
from tests.support.site import dicom, mllp

VERDICTS = [
    FLAGGED,
    NOT_FLAGGED,
    NOT_ANALYSED,
    replace(FLAGGED, findings=(Finding(FindingName.EFFUSION, 0.9, 0.5, True),)),
]
VALUES = {"patient_id": "AB", "accession": "12", "study_uid": ("1.1", "1.2"), "patient_name": ("Ann", "Bob")}
IDENTITIES = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in VALUES.items()})
DESTINATIONS = st.sampled_from([0, 1])
FATES = st.sampled_from(["taken", "taken", "down", "refused", "answer lost"])


def order_of(header):
    return header.patient_id, header.accession


class ModelRis:
    """Holds the last result for each order. Some drop a message whose MSH-10 they know."""

    def __init__(self):
        self.last, self.seen, self.drops_repeats = {}, {}, False

    @staticmethod
    def read(payload):
        """Return the control ID, the order, and the state with whether an effusion is named."""
        segments = [line.split("|") for line in payload.decode().split("\r")]
        msh, pid, obr = (next(each for each in segments if each[0] == name) for name in ("MSH", "PID", "OBR"))
        state = next(each[5].split("^")[0] for each in segments if each[0] == "OBX" and each[3].startswith("triage"))
        text = next(each[5] for each in segments if each[0] == "OBX" and each[2] == "TX")
        return msh[9], (pid[3], obr[18]), (state, "effusion" in text.partition("Abnormality score")[0])

    def take(self, payload):
        control_id, order, word = self.read(payload)
        is_repeat = control_id in self.seen
        assert self.seen.setdefault(control_id, (order, word)) == (order, word)
        if not (is_repeat and self.drops_repeats):
            self.last[order] = word

    def standing(self):
        return {order: word for order, word in self.last.items() if word[0] != "withdrawn"}


class ModelPacs:
    """Holds every report. One stands until another names it as its predecessor."""

    def __init__(self):
        self.reports, self.withdrawn = {}, set()

    def take(self, payload):
        report = parsed(payload)
        if "PredecessorDocumentsSequence" in report:
            self.withdrawn.add(referenced(report.PredecessorDocumentsSequence))
        else:
            image = referenced(report.CurrentRequestedProcedureEvidenceSequence)
            identity = (report.PatientID, report.AccessionNumber, report.StudyInstanceUID, str(report.PatientName))
            self.reports[report.SOPInstanceUID] = (image, *identity)

    def standing(self):
        return sorted(report for uid, report in self.reports.items() if uid not in self.withdrawn)


def referenced(sequence):
    return sequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID


class Hospital(RuleBasedStateMachine):
    def __init__(self, folder, empty_store):
        super().__init__()
        self.folder, self.numbers = folder, itertools.count()
        self.receivers = [ModelPacs(), ModelRis()]
        self.sent, self.verdicts, self.under_way = [], {}, []
        self.backup = None
        self.stack = contextlib.ExitStack()
        self._open(shutil.copytree(empty_store, folder / "first"))

    def _open(self, data_dir):
        self.stack.close()
        config = configuration(data_dir=str(data_dir))
        self.bench = Bench(config, *self.stack.enter_context(open_store(config)))

    def _send(self, copy):
        self.sent.append(copy)
        self.bench.receive(copy)

    @initialize(drops_repeats=st.booleans(), identity=IDENTITIES, verdict=st.sampled_from(VERDICTS))
    def start(self, drops_repeats, identity, verdict):
        self.receivers[1].drops_repeats = drops_repeats
        self.new_image(identity, verdict, at_once=True)

    @precondition(lambda self: len(self.verdicts) < 4)
    @rule(identity=IDENTITIES, verdict=st.sampled_from(VERDICTS), at_once=st.booleans())
    def new_image(self, identity, verdict, at_once):
        uid = f"2.25.{len(self.verdicts) + 1}"
        self.verdicts[uid] = verdict
        self._send(header(sop_instance_uid=uid, series_uid="2.25.9", **identity))
        if at_once:
            self.analyse()

    @rule(which=st.integers(0, 9), field=st.sampled_from([*VALUES, "patient_id", None]), at_once=st.booleans())
    def resend_or_correct(self, which, field, at_once):
        copy = self.sent[-1 - which % len(self.sent)]
        if field:
            copy = replace(copy, **{field: next(each for each in VALUES[field] if each != getattr(copy, field))})
        self._send(copy)
        if at_once:
            self.analyse()

    @rule()
    def analyse(self):
        while True:
            with jobs.claim(self.bench.leases) as job:
                if job is None:
                    return
                uid = images.get(self.bench.database, job.image_id).header.sop_instance_uid
                self.bench.settle(job, self.verdicts[uid])

    @rule(which=DESTINATIONS)
    def begin_attempt(self, which):
        attempt = self.bench.claim(self.bench.config.destinations[which].name)
        if attempt is None:
            return
        self.under_way.append((self.receivers[which], attempt))
        if attempt.message.format == "oru":
            _, order, (state, _) = ModelRis.read(attempt.message.payload)
            assert state != "flagged" or self._held_words().get(order, "?")[0] == "flagged", "a wrong flag is sent"

    @precondition(lambda self: self.under_way)
    @rule(fate=FATES)
    def end_attempt(self, fate):
        receiver, attempt = self.under_way.pop()
        if fate in ("taken", "answer lost"):
            receiver.take(attempt.message.payload)
        if fate == "taken":
            outbox.mark_delivered(self.bench.database, attempt)
        else:
            delay = 0 if fate == "down" else 60
            outbox.defer(self.bench.database, attempt, fate, delay, fate == "answer lost", fate == "refused")

    @rule()
    def deliver_what_is_due(self):
        for which in (0, 1):
            before = len(self.under_way)
            self.begin_attempt(which)
            while len(self.under_way) > before:
                self.end_attempt("taken")
                self.begin_attempt(which)

    @rule(arrived=st.booleans())
    def restart(self, arrived):
        while self.under_way:
            receiver, attempt = self.under_way.pop()
            if arrived:
                receiver.take(attempt.message.payload)
        self.bench.leases.recover()

    @rule()
    def rename(self):
        number = next(self.numbers)
        renamed = [dicom(1, name=f"pacs{number}"), mllp(1, name=f"ris{number}")]
        self.bench.config = configuration(data_dir=str(self.bench.config.data_dir), destinations=renamed)

    @rule()
    def take_backup(self):
        self.backup = self.folder / f"backup{next(self.numbers)}", len(self.sent)
        back_up(self.bench.config, self.backup[0])

    @precondition(lambda self: self.backup)
    @rule()
    def restore_as_the_runbook_says(self):
        folder, sent_by_then = self.backup
        self.restart(arrived=True)
        data_dir = self.folder / f"restored{next(self.numbers)}"
        restore(configuration(data_dir=str(data_dir)), folder)
        self._open(data_dir)
        self.bench.leases.recover()
        self.analyse()
        assert (self.bench.claim("ris"), self.bench.claim("pacs")) == (None, None), "restored work goes out"
        for copy in self.sent[sent_by_then:]:
            self.bench.receive(copy)
        self.analyse()
        deliveries.retry(self.bench.database, held=True)

    def _standing(self):
        return [image for uid in self.verdicts for image in images.with_uid(self.bench.database, uid) if image.stands]

    def _held_words(self):
        by_order = defaultdict(list)
        for image in self._standing():
            by_order[order_of(image.header)].append(image.verdict)
        return {
            order: (max((each.outcome for each in found), key=severity), any(each.findings for each in found))
            for order, found in by_order.items()
        }

    def _right_orders(self):
        """The latest copy is right, unless it returns to an order that the image has left."""
        visited = defaultdict(list)
        for copy in self.sent:
            if order_of(copy) not in visited[copy.sop_instance_uid]:
                visited[copy.sop_instance_uid].append(order_of(copy))
        return sorted((uid, orders[-1]) for uid, orders in visited.items())

    def check_when_quiet(self):
        self.analyse()
        while self.under_way:
            self.end_attempt("taken")
        deliveries.retry(self.bench.database)
        self.deliver_what_is_due()
        assert not any(queue.pending for queue in deliveries.queues(self.bench.database, []))
        standing, (pacs, ris) = self._standing(), self.receivers
        assert (
            sorted((each.header.sop_instance_uid, order_of(each.header)) for each in standing) == self._right_orders()
        )
        assert ris.standing() == self._held_words()
        scored = (image.header for image in standing if image.verdict.score is not None)
        assert pacs.standing() == sorted(
            (each.sop_instance_uid, *order_of(each), each.study_uid, each.patient_name) for each in scored
        )

    def teardown(self):
        with self.stack:
            if self.sent:
                self.check_when_quiet()


def test_each_receivers_last_word_is_what_the_daemon_holds(tmp_path_factory):
    empty_store = tmp_path_factory.mktemp("empty")
    with open_store(configuration(data_dir=str(empty_store))):
        pass
    run_state_machine_as_test(
        lambda: Hospital(tmp_path_factory.mktemp("hospital"), empty_store),
        settings=settings(max_examples=25, stateful_step_count=30),
    )
