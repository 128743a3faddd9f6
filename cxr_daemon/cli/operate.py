"""Seeing and steering what a site is doing. These commands work beside a running daemon."""

import dataclasses
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, AsJson, ConfigFile, audit, print_json, print_table, site
from cxr_daemon.errors import CxrError

if TYPE_CHECKING:
    from cxr_daemon.domain.records import Image
    from cxr_daemon.store.database import Database

app = typer.Typer()

Accession = Annotated[str, typer.Argument(help="The accession number.")]
OneDestination = Annotated[str | None, typer.Option("--destination", help="Only this destination.")]


@app.command()
def status(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the queues, the last day's outcomes and the disk."""
    from cxr_daemon.store import outbox, statistics
    from cxr_daemon.store.opening import is_served

    with site(config) as (settings, database, spool):
        waiting, age = statistics.backlog(database)
        outcomes = statistics.outcomes_since(database, database.now() - 86400)
        queues = outbox.queues(database, [destination.name for destination in settings.destinations])
        running, free = is_served(settings), spool.free_bytes()
    if as_json:
        facts = {
            "running": running,
            "shadow": settings.shadow,
            "waiting": waiting,
            "oldest_waiting_s": age,
            "free_bytes": free,
        }
        print_json(facts | {"last_day": outcomes, "destinations": [dataclasses.asdict(queue) for queue in queues]})
        return
    print(f"Daemon:   {'running' if running else 'NOT RUNNING'}{', in shadow mode' if settings.shadow else ''}")
    print(f"Waiting:  {waiting} images" + (f", the oldest for {age:.0f} s" if waiting else ""))
    print(f"Last day: {', '.join(f'{count} {name}' for name, count in outcomes.items()) or 'no images'}")
    print(f"Disk:     {free / 2**30:.1f} GB free\n")
    rows = ((q.destination, q.pending, q.failed, _clock(q.last_delivered_at), q.last_error) for q in queues)
    print_table(("Destination", "Waiting", "Failed", "Last delivered", "Last error"), rows)


@app.command()
def find(accession: Accession, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show what happened to a study's images and messages."""
    from cxr_daemon.reporting.wording import summary
    from cxr_daemon.store import outbox

    with site(config) as (_, database, _spool):
        found = _images(database, accession, "view")
        messages = outbox.of_images(database, [image.id for image in found])
    results = [summary(image.verdict) if image.verdict else ("Waiting", "", "") for image in found]
    rows = (
        (image.id, _clock(image.received_at), image.caller, "Withdrawn" if image.withdrawn else state, *rest)
        for image, (state, *rest) in zip(found, results, strict=True)
    )
    print_table(("Image", "Received", "From", "Outcome", "Score", "Detail"), rows)
    print()
    sent = ((m.image_id, m.destination, m.format, m.state, m.attempts, m.message_id, m.last_error) for m in messages)
    print_table(("Image", "Destination", "Message", "State", "Tries", "ID", "Last error"), sent)


@app.command()
def retry(config: ConfigFile = DEFAULT_CONFIG, destination: OneDestination = None) -> None:
    """Try failed and waiting messages now."""
    from cxr_daemon.store import outbox

    with site(config) as (settings, database, _):
        known = [queue.destination for queue in outbox.queues(database, [each.name for each in settings.destinations])]
        if destination and destination not in known:
            raise CxrError(f"there is no destination {destination!r}; there are: {', '.join(known)}")
        audit(database, "retry", destination or "all")
        print(f"{outbox.retry(database, destination)} messages are queued.")


@app.command()
def resend(accession: Accession, config: ConfigFile = DEFAULT_CONFIG, destination: OneDestination = None) -> None:
    """Send a study's current messages again, unchanged."""
    from cxr_daemon.store import outbox

    with site(config) as (_, database, _spool):
        _images(database, accession, "resend")
        if not (count := outbox.resend(database, accession.strip(), destination)):
            raise CxrError("that study has no message for that destination, or retention has removed it")
        print(f"{count} messages are queued.")


@app.command()
def reanalyse(accession: Accession, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Analyse a study's images again. A flag is never cleared."""
    from cxr_daemon.store import jobs

    with site(config) as (_, database, spool):
        kept = (image for image in _images(database, accession, "reanalyse") if image.file and not image.withdrawn)
        distinct = {(image.header, image.thumbprint): image for image in kept if image.verdict}
        if not distinct:
            raise CxrError("that study has no stored image with a result; send it again from the PACS")
        for image in distinct.values():
            jobs.add(database, image.header, image.caller, spool.copy(image.file or ""), repeat=True)
        print(f"{len(distinct)} images are queued.")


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
        issuers = removal.patient_issuers(database, patient_id) if patient_id else set()
        if not issuers or (issuer is not None and issuer not in issuers):
            raise CxrError("no image has that patient ID" + (" and issuer" if issuers else ""))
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


def _clock(at: float | None) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}" if at else "never"
