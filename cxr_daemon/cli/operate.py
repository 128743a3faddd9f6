"""Steering what a site is doing. These commands work beside a running daemon."""

from collections import defaultdict
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile, audit, site
from cxr_daemon.errors import CxrError
from cxr_daemon.terminal import printable

if TYPE_CHECKING:
    from cxr_daemon.domain.orders import Image
    from cxr_daemon.domain.records import Withdrawal
    from cxr_daemon.store.database import Database

app = typer.Typer()

Accession = Annotated[str, typer.Argument(help="The accession number.")]
OneDestination = Annotated[str | None, typer.Option("--destination", help="Only this destination.")]


@app.command()
def retry(
    config: ConfigFile = DEFAULT_CONFIG,
    destination: OneDestination = None,
    held: Annotated[bool, typer.Option("--held", help="Also send the messages that a restore holds back.")] = False,
    drop_held: Annotated[bool, typer.Option("--drop-held", help="Give those messages up instead.")] = False,
) -> None:
    """Try failed and waiting messages now."""
    from cxr_daemon.store import deliveries

    if held and drop_held:
        raise typer.BadParameter("choose either --held or --drop-held")
    with site(config) as (settings, database, _):
        queues = deliveries.queues(database, [each.name for each in settings.destinations])
        known = [queue.destination for queue in queues]
        if destination and destination not in known:
            raise CxrError(f"there is no destination {destination!r}; there are: {', '.join(known)}")
        if drop_held:
            audit(database, "drop_held", destination or "all")
            print(f"{deliveries.drop_held(database, destination)} held messages are given up.")
            return
        audit(database, "retry", destination or "all")
        print(f"{deliveries.retry(database, destination, held)} messages are queued.")


@app.command()
def resend(accession: Accession, config: ConfigFile = DEFAULT_CONFIG, destination: OneDestination = None) -> None:
    """Send a study's current messages again, unchanged."""
    from cxr_daemon.store import deliveries

    with site(config) as (_, database, _spool):
        study_ids = {image.study_id for image in _images(database, accession, "resend") if image.study_id}
        if not (count := deliveries.resend(database, study_ids, destination)):
            raise CxrError("that study has no message for that destination, or retention has removed it")
        print(f"{count} messages are queued.")


@app.command()
def reanalyse(accession: Accession, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Analyse a study's images again. A flag is never cleared."""
    from cxr_daemon.domain.orders import CURRENT_DAYS
    from cxr_daemon.store import jobs

    with site(config) as (_, database, _spool):
        found = _images(database, accession, "reanalyse")
        kept = [image for image in found if image.file and image.study_id and not image.withdrawn]
        if not kept:
            raise CxrError("that study has no stored image with a result; send it again from the PACS")
        for image in kept:
            jobs.add_reanalysis(database, image)
    print(f"{len(kept)} images are queued.")
    if not all(image.is_current(date.today()) for image in kept):
        print(f"The study is more than {CURRENT_DAYS} days old, so its new results will be stored and not sent.")


@app.command()
def withdraw(
    accession: Accession,
    config: ConfigFile = DEFAULT_CONFIG,
    patient_id: Annotated[
        str | None, typer.Option("--patient", help="The patient ID, where two patients have this accession number.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let results that this command withdrew stand again.")] = False,
) -> None:
    """Withdraw an order's results wherever they went."""
    from cxr_daemon.domain.records import Withdrawal
    from cxr_daemon.workflow import withdrawals
    from cxr_daemon.workflow.messenger import Messenger

    with site(config) as (settings, database, _):
        messenger = Messenger(database, settings)
        if undo:
            chosen = _of_one_order(database, accession, patient_id, [Withdrawal.BY_OPERATOR])
            withdrawals.undo(messenger, chosen)
            audit(database, "undo_withdraw", "images " + " ".join(map(str, chosen)))
            print(f"The results of {len(chosen)} images stand again.")
            return
        chosen = _of_one_order(database, accession, patient_id, [None, Withdrawal.DISPUTED])
        reinstated = withdrawals.withdraw(messenger, chosen)
        audit(database, "withdraw", "images " + " ".join(map(str, chosen)))
    print(f"The results of {len(chosen)} images are withdrawn.")
    if reinstated:
        print(f"{len(reinstated)} disputed copies under another identity stand in their place.")


@app.command()
def erase(
    patient_id: Annotated[str, typer.Argument(help="The DICOM Patient ID.")],
    config: ConfigFile = DEFAULT_CONFIG,
    issuer: Annotated[str | None, typer.Option(help="The Issuer of Patient ID, where two issuers use this ID.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Erase one patient's images, results and messages."""
    from cxr_daemon.store import removal

    with site(config) as (_, database, spool):
        issuers = removal.patient_issuers(database, patient_id)
        if not (patient_id and issuers):
            raise CxrError("no image has that patient ID")
        if issuer is not None and issuer not in issuers:
            raise CxrError("no image has that patient ID and issuer")
        if issuer is None and len(issuers - {""}) > 1:
            raise CxrError(
                f"several issuers use that ID ({', '.join(map(repr, sorted(issuers)))}); choose one with --issuer"
            )
        if not yes:
            typer.confirm("Erase this patient's data, unsent messages included? This cannot be undone.", abort=True)
        count = removal.erase_patient(database, spool, patient_id, issuer)
        audit(database, "erase", f"{count} images")
    print(f"Erased {count} images with their results. Backups and other systems keep their own copies.")


def _images(database: "Database", accession: str, action: str) -> list["Image"]:
    from cxr_daemon.store import images

    if not (found := accession.strip() and images.with_accession(database, accession.strip())):
        raise CxrError("no image has that accession number; the log lists refused associations and objects")
    audit(database, action, "images " + " ".join(str(image.id) for image in found))
    return found


def _of_one_order(
    database: "Database", accession: str, patient_id: str | None, states: list["Withdrawal | None"]
) -> list[int]:
    """Return the ids of the images in the given states under an accession number, which must be of one patient."""
    from cxr_daemon.store import images, orders

    by_patient: defaultdict[str, list[int]] = defaultdict(list)
    with database.read() as connection:
        for order in orders.with_accession(connection, accession.strip()):
            if order.accession and patient_id in (None, order.details.patient_id):
                chosen = [image.id for image in images.of_order(connection, order.id) if image.withdrawal in states]
                if chosen:
                    by_patient[order.details.patient_id] += chosen
    if not by_patient:
        raise CxrError("no result under that accession number can be changed in that way; see `cxr-daemon find`")
    if len(by_patient) > 1:
        ids = printable(", ".join(map(repr, by_patient)))
        raise CxrError(f"several patients have that accession number ({ids}); choose one with --patient")
    return by_patient.popitem()[1]
