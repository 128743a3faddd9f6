"""A store and its workflow in this process, fed with chosen verdicts."""

import uuid
from dataclasses import replace
from datetime import date

import numpy as np
import sqlalchemy as sa

from cxr_daemon.config.loading import parse
from cxr_daemon.domain.orders import Purpose
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.store import images, jobs, outbox, schema, worklist
from cxr_daemon.store.leases import Leases
from cxr_daemon.store.opinions import Opinion
from cxr_daemon.workflow.messenger import Messenger
from cxr_daemon.workflow.recorder import Ending, record
from tests.support.site import dicom, mllp

SCORED = {"model": "test/1", "threshold": 0.5, "member_scores": {"a": 0.5, "b": 0.6}}
FLAGGED = Verdict(
    Outcome.FLAGGED,
    score=0.9,
    label="covid19",
    probabilities={"covid19": 0.8, "normal": 0.1},
    activation=np.eye(8, dtype=np.uint8) * 255,
    **SCORED,
)
NOT_FLAGGED = Verdict(Outcome.NOT_FLAGGED, score=0.1, probabilities={"covid19": 0.1, "normal": 0.9}, **SCORED)
NOT_ANALYSED = Verdict(Outcome.NOT_ANALYSED, "the image is blank", "blank")


def header(**fields):
    new = uuid.uuid4().int
    usual = Header(
        "1.2.840.10008.5.1.4.1.1.1",
        f"2.25.{new}",
        f"2.25.{new + 1}",
        f"2.25.{new + 2}",
        f"P{new % 10**8}",
        patient_name="Example^Erika",
        accession=f"A{new % 10**9}",
        study_date=f"{date.today():%Y%m%d}",
        modality="CR",
        short_side=500,
    )
    return replace(usual, **fields)


def sibling(first):
    return replace(first, sop_instance_uid=header().sop_instance_uid)


def configuration(**settings):
    usual = {"data_dir": ".", "listener": {"allowed_callers": ["PACS", "ROOM1"]}, "destinations": [dicom(1), mllp(1)]}
    return parse(usual | settings)


class Bench:
    def __init__(self, config, database, spool):
        self.config, self.database, self.spool = config, database, spool
        self.leases = Leases(database, "test")
        self._messenger = None

    @property
    def messenger(self):
        """For the configuration that the test has set last."""
        if self._messenger is None or self._messenger.config is not self.config:
            self._messenger = Messenger(self.database, self.config)
        return self._messenger

    def receive(self, header, caller="PACS", purpose=Purpose.LIVE):
        name = self.spool.new_name()
        self.spool.path(name).write_bytes(b"pixels")
        return jobs.add(self.database, header, caller, name, purpose)

    def settle(self, job, verdict, picture=None):
        """End a job. Each SOP Instance UID has a picture of its own, unless `picture` numbers one; 0 is none."""
        image = replace(images.get(self.database, job.image_id), verdict=verdict, sketch=None, digest=None)
        if picture is None:
            picture = uuid.uuid5(uuid.NAMESPACE_OID, image.header.sop_instance_uid).int
        if picture:
            image = replace(image, sketch=np.random.default_rng(picture).bytes(2048), digest=f"{picture:032x}")
        recorded = record(self.messenger, job, image)
        for name in recorded.unused_files:
            self.spool.remove(name)
        return recorded

    def result(self, header, verdict, picture=None, **options):
        """Receive and settle an image. Returns the stored image, or None for a resend."""
        self.receive(header, **options)
        return self._next(verdict, picture)

    def reanalyse(self, image, verdict):
        jobs.add_reanalysis(self.database, image)
        return self._next(verdict, None)

    def judge(self, image, label, user="reader"):
        agrees = label == (image.verdict.label or "normal")
        opinion = Opinion(image.id, image.result_id, user, label, agrees)
        return worklist.mark(self.database, image.study_id, image.id, True, opinion)

    def messages(self, destination):
        """The payloads that were queued for a destination, without the cancelled ones."""
        ours = schema.outbox.c.destination_id == self.messenger.destination_ids[destination]
        query = sa.select(schema.outbox).where(ours, schema.outbox.c.state != "superseded").order_by("id")
        return [row.payload for row in self.database.rows(query)]

    def claim(self, destination, **options):
        return outbox.claim(self.leases, self.messenger.destination_ids[destination], **options)

    def deliver(self, destination, state="delivered"):
        """End the next message as delivered or failed, and return its attempt."""
        if attempt := self.claim(destination):
            if state == "delivered":
                outbox.mark_delivered(self.database, attempt)
            else:
                outbox.defer(self.database, attempt, "the receiver answered AE", None, refused=True)
            self.leases.drop(attempt.claim)
        return attempt

    def deliver_all(self):
        for destination in self.config.destinations:
            while self.deliver(destination.name):
                pass

    def count(self, table):
        return self.database.value(sa.select(sa.func.count()).select_from(table))

    def age(self, days):
        for column in (schema.images.c.received_at, schema.studies.c.received_at, schema.orders.c.changed_at):
            self.database.change(column.table.update().values({column: column - days * 86400}))

    def _next(self, verdict, picture):
        with jobs.claim(self.leases) as job:
            recorded = self.settle(job, verdict, picture)
        if recorded.ending == Ending.RESEND:
            return None
        return images.get(self.database, recorded.image_id)
