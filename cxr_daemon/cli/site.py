"""Setting a site up, checking it, and copying it."""

from pathlib import Path
from typing import Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile, site_config
from cxr_daemon.errors import CxrError

app = typer.Typer()

_EXAMPLE = Path(__file__).parents[1] / "config" / "example.toml"


@app.command()
def init(
    config: ConfigFile = DEFAULT_CONFIG,
    data_dir: Annotated[Path, typer.Option(help="Where images and the database go.")] = Path("/var/lib/cxr-daemon"),
) -> None:
    """Write a commented configuration."""
    import json

    text = _EXAMPLE.read_text("utf-8").replace(
        '"/var/lib/cxr-daemon"', json.dumps(str(data_dir.absolute()), ensure_ascii=False)
    )
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with config.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise CxrError(f"cannot write {config}: {error.strerror}") from error
    print(f"Wrote {config}. Edit it, then run: cxr-daemon doctor --config {config}")


@app.command()
def doctor(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Check the installation, and say how to mend what fails."""
    from cxr_daemon import logs
    from cxr_daemon.admin.doctor import examine

    logs.configure("error")
    settings, failed = site_config(config), 0
    print(f"ok    configuration: {config}")
    for check in examine(settings):
        if check.remedy:
            failed += 1
            print(f"FAIL  {check.subject}: {check.text}\n      To mend it: {check.remedy}.", flush=True)
        else:
            print(f"ok    {check.subject}: {check.text}", flush=True)
    if failed:
        raise CxrError(f"{failed} of the checks failed")


@app.command()
def test_alerts(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Send a test alert by each way that [alerts] names."""
    from cxr_daemon.admin.alerts.channels import Notice, channels

    settings, failed = site_config(config), 0
    if settings.alerts is None:
        raise CxrError("this needs an [alerts] section in the configuration")
    for name, send in channels(settings.alerts).items():
        try:
            send([Notice("test", "This is only a test.")])
            print(f"ok    {name}")
        except CxrError as error:
            failed += 1
            print(f"FAIL  {name}: {error}")
    if failed:
        raise CxrError("the test alert could not be sent by every way")


@app.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")], config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Copy the database and the images, while running."""
    from cxr_daemon.admin.backup import back_up

    print(f"Backed up the database and {back_up(site_config(config), folder)} image files to {folder}.")


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(help="A backup.")],
    config: ConfigFile = DEFAULT_CONFIG,
    send_backlog: Annotated[
        bool, typer.Option("--send-backlog", help="The site has not run since the backup: hold nothing back.")
    ] = False,
    allow_missing: Annotated[
        bool, typer.Option("--without-missing-images", help="Restore even though the backup lacks image files.")
    ] = False,
) -> None:
    """Fill an empty, stopped site from a backup."""
    from cxr_daemon.admin.backup import restore

    restored = restore(site_config(config), folder, send_backlog, allow_missing)
    print(f"Restored {restored.images} images.")
    if restored.held:
        print(
            f"{restored.held} messages and images were unfinished at the backup. Their delivery is held, because they "
            "may have been corrected since.\nHave the PACS send again what it has sent since the backup. Then send "
            "what is still held with `cxr-daemon retry --held`, or give it up with `cxr-daemon retry --drop-held`."
        )


@app.command()
def move_to_postgres(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Move a stopped SQLite site into database_url, whole."""
    from cxr_daemon.admin.backup import move_to_postgres

    counts = move_to_postgres(site_config(config))
    print(f"Moved {sum(counts.values())} rows, {counts['images']} of them images. The SQLite file is now in backups/.")
