"""Seeing what a site is doing. These commands work beside a running daemon."""

import dataclasses
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, AsJson, ConfigFile, audit, print_json, site
from cxr_daemon.errors import CxrError
from cxr_daemon.terminal import print_table, printable

if TYPE_CHECKING:
    from cxr_daemon.domain.orders import Image
    from cxr_daemon.store.conflicts import Conflict, Party
    from cxr_daemon.store.database import Database
    from cxr_daemon.store.deliveries import Delivery, Queue

app = typer.Typer()

_CONFLICTS_SHOWN = 20
_CONFLICT_WORDS = {
    "same_picture": "one picture under two patients",
    "identity_returned": "a corrected identity came back",
}


@app.command()
def status(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the queues, the last day's outcomes, conflicts and the disk."""
    from cxr_daemon.store import arrivals, conflicts, deliveries, statistics, threshold_bundle
    from cxr_daemon.store.opening import is_served

    with site(config) as (settings, database, spool):
        waiting, age = statistics.backlog(database)
        outcomes = statistics.outcomes_since(database, database.now() - 86400)
        too_old = arrivals.too_old_since(database, database.now() - 86400)
        queues = deliveries.queues(database, [destination.name for destination in settings.destinations])
        conflict_count, newest = conflicts.count_open(database), conflicts.newest_open(database, _CONFLICTS_SHOWN)
        threshold_notice = threshold_bundle.notice(database)
        running, free = is_served(settings), spool.free_bytes()
    if as_json:
        print_json(
            {
                "running": running,
                "shadow": settings.shadow,
                "waiting": waiting,
                "oldest_waiting_s": age,
                "free_bytes": free,
                "last_day": outcomes,
                "too_old_by_device": too_old,
                "destinations": [dataclasses.asdict(queue) for queue in queues],
                "identity_conflicts": conflict_count,
                "threshold_notice": threshold_notice,
            }
        )
        return
    print(f"Daemon:   {_daemon_state(running, settings.shadow)}")
    if threshold_notice:
        print(f"Warning:  {threshold_notice}")
    if age:
        print(f"Waiting:  {waiting} images, the oldest for {age:.0f} s")
    else:
        print(f"Waiting:  {waiting} images")
    print(f"Last day: {', '.join(f'{count} {name}' for name, count in outcomes.items()) or 'no images'}")
    for device, count in too_old.items():
        print(f"          {count} from {printable(device)} were ignored only for their study date. Is its clock right?")
    print(f"Disk:     {free / 2**30:.1f} GB free\n")
    _print_queues(queues)
    if newest:
        _print_conflicts(conflict_count, newest)


@app.command()
def find(
    wanted: Annotated[str, typer.Argument(help="An accession number, a patient ID or a study UID.", metavar="WHAT")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show what happened to the images and messages of a study or a patient."""
    from cxr_daemon.store import deliveries

    with site(config) as (_, database, _spool):
        found = _search(database, wanted.strip())
        if not found:
            raise CxrError(
                "no image has that accession number, patient ID or study UID; "
                "the log lists refused associations and objects"
            )
        audit(database, "view", "images " + " ".join(str(image.id) for image in found))
        messages = deliveries.of_studies(database, {image.study_id for image in found if image.study_id})
    titles = ("Image", "Accession", "Received", "From", "Purpose", "Outcome", "Score", "Detail")
    print_table(titles, map(_image_row, found))
    print()
    print_table(("Image", "Destination", "Message", "State", "Tries", "ID", "Last error"), map(_message_row, messages))


def _search(database: "Database", wanted: str) -> list["Image"]:
    from cxr_daemon.store import images

    if not wanted:
        return []
    found = [
        *images.with_accession(database, wanted),
        *images.of_patient_id(database, wanted),
        *images.with_study_uid(database, wanted),
    ]
    return list({(image.id, image.study_id): image for image in found}.values())


def _image_row(image: "Image") -> tuple[object, ...]:
    from cxr_daemon.reporting.wording import WITHDRAWALS, summary

    state, score, detail = "Waiting", "", ""
    if image.verdict:
        state, score, detail = summary(image.verdict)
    if image.withdrawal:
        state, detail = "Withdrawn", WITHDRAWALS[image.withdrawal]
    return (
        image.id,
        image.header.accession,
        _clock(image.received_at),
        image.caller,
        image.purpose,
        state,
        score,
        detail,
    )


def _message_row(message: "Delivery") -> tuple[object, ...]:
    kind = message.format
    if message.is_withdrawal:
        kind += " withdrawal"
    return (
        message.image_id,
        message.destination,
        kind,
        message.state,
        message.attempts,
        message.message_id,
        message.last_error,
    )


def _daemon_state(running: bool, shadow: bool) -> str:
    state = "NOT RUNNING"
    if running:
        state = "running"
    if shadow:
        state += ", in shadow mode"
    return state


def _print_queues(queues: list["Queue"]) -> None:
    print_table(
        ("Destination", "Waiting", "Refused", "Failed", "Last delivered", "Last error"),
        (
            (each.destination, each.pending, each.refused, each.failed, _clock(each.last_delivered_at), each.last_error)
            for each in queues
        ),
    )
    if held := sum(queue.held for queue in queues):
        print(f"\n{held} messages are HELD after a restore: `cxr-daemon retry --held` or `--drop-held`.")


def _print_conflicts(count: int, newest: list["Conflict"]) -> None:
    def side(party: "Party | None") -> str:
        if party is None:
            return "an image that is ignored or gone"
        return f"{party.accession or 'no accession number'}, patient {party.patient_id}"

    print(f"\n{count} identity conflicts are open. Withdraw the wrong side with `cxr-daemon withdraw ACCESSION`.")
    print_table(
        ("Found", "Conflict", "Earlier", "Later"),
        ((_clock(each.found_at), _CONFLICT_WORDS[each.kind], side(each.earlier), side(each.later)) for each in newest),
    )


def _clock(at: float | None) -> str:
    if not at:
        return "never"
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"
