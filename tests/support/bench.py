"""A store and a reporter in this process, fed with chosen verdicts."""

import uuid
from dataclasses import replace
from datetime import date

import numpy as np
import sqlalchemy as sa

from cxr_daemon.config.loading import parse
from cxr_daemon.domain.records import Header
from cxr_daemon.domain.verdict import Outcome, Verdict
from cxr_daemon.pipeline.reporter import Reporter
from cxr_daemon.store import images, jobs, outbox, schema
from cxr_daemon.store.leases import Leases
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

    def receive(self, header, caller="PACS", **options):
        name = self.spool.new_name()
        self.spool.path(name).write_bytes(b"pixels")
        return jobs.add(self.database, header, caller, name, **options)

    def settle(self, job, verdict, picture=1):
        print_ = np.random.default_rng(picture).bytes(256)
        image = replace(images.get(self.database, job.id), verdict=verdict, thumbprint=print_)
        return Reporter(self.database, self.config).settle(job, image, lambda: None)[0]

    def result(self, header, verdict, picture=1, **options):
        number = self.receive(header, **options)
        with jobs.claim(self.leases) as job:
            self.settle(job, verdict, picture)
        return images.get(self.database, number)

    def messages(self, destination):
        rows = self.database.rows(
            sa.select(schema.outbox).where(schema.outbox.c.destination == destination).order_by("id")
        )
        return [row.payload for row in rows]

    def deliver(self, destination, state="delivered"):
        with outbox.claim(self.leases, destination) as row:
            if row:
                outbox.finish(self.database, row, state, None if state == "delivered" else "the receiver answered AE")
        return row

    def count(self, table):
        return self.database.value(sa.select(sa.func.count()).select_from(table))

    def age(self, days):
        self.database.change(schema.images.update().values(received_at=schema.images.c.received_at - days * 86400))
