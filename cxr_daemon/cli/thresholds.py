"""The thresholds that a site has accepted for its groups of images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_daemon.cli.common import DEFAULT_CONFIG, ConfigFile, shell_user, site
from cxr_daemon.errors import CxrError
from cxr_daemon.terminal import print_table, printable

if TYPE_CHECKING:
    from cxr_daemon.domain.thresholds import Rule
    from cxr_daemon.store.database import Database

app = typer.Typer(help="Show and change the thresholds by view, device, patient class and age.", no_args_is_help=True)

View = Annotated[str | None, typer.Option(help="AP or PA.")]
Device = Annotated[str | None, typer.Option(help="A device, as the Quality page names it.")]
PatientClass = Annotated[str | None, typer.Option(help="Such as emergency, inpatient or outpatient.")]
FromAge = Annotated[int | None, typer.Option(min=1, max=150, help="From this age, in years.")]
UnderAge = Annotated[int | None, typer.Option(min=1, max=150, help="Under this age.")]


@app.command()
def show(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the rules of each bundle."""
    from cxr_daemon.pipeline.models import configured_models
    from cxr_daemon.store import thresholds

    with site(config) as (settings, database, _spool):
        by_model = thresholds.by_model(database)
    uses = dict(zip(configured_models(settings.model), ("live", "candidate"), strict=False))
    rows = [
        (model, uses.get(model, "not in use"), rule.name, rule.threshold)
        for model, rules in by_model.items()
        for rule in rules
    ]
    if rows:
        print_table(("Model", "Use", "For", "Threshold"), rows)
    else:
        print("There are no rules.")
    print("An image that no rule fits gets model.threshold, or else its bundle's own.")


@app.command()
def accept(
    proposal: Annotated[Path, typer.Argument(help="The proposal.json of a pilot or a validation, or its folder.")],
    plan: Annotated[
        str | None, typer.Option(help="site, view, device, patient_class or age. Unset: as recommended.")
    ] = None,
    candidate: Annotated[bool, typer.Option("--candidate", help="Accept it for the candidate model.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Put a proposed plan in the place of the model's present rules."""
    from cxr_daemon.pipeline.models import configured_models
    from cxr_daemon.quality.validation.proposal_file import read_proposal, rules_in

    proposed = read_proposal(proposal)
    with site(config, create=True) as (settings, database, _spool):
        models = configured_models(settings.model)
        if candidate and len(models) < 2:
            raise CxrError("there is no candidate under [model]")
        model = models[int(candidate)]
        _change(database, model, rules_in(proposed, model, plan))


@app.command("set")
def set_rule(
    threshold: Annotated[float, typer.Argument(help="Flag from this score.")],
    view: View = None,
    device: Device = None,
    patient_class: PatientClass = None,
    from_age: FromAge = None,
    under_age: UnderAge = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Add a rule for the live model, or change the one with the same conditions."""
    from cxr_daemon.domain.thresholds import Rule, patient_class_in
    from cxr_daemon.pipeline.models import configured_models
    from cxr_daemon.store import thresholds

    try:
        patient_class = patient_class and patient_class_in(patient_class)
        rule = Rule(threshold, view and view.upper(), device, patient_class, from_age, under_age)
    except ValueError as error:
        raise CxrError(str(error)) from error
    with site(config, create=True) as (settings, database, _spool):
        model = configured_models(settings.model)[0]
        present = thresholds.by_model(database).get(model, [])
        _change(database, model, [*(each for each in present if each.name.casefold() != rule.name.casefold()), rule])


@app.command()
def remove(
    name: Annotated[str, typer.Argument(help='A rule as `show` names it, such as "view AP"; or all.')],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Remove one of the live model's rules, or all of them."""
    from cxr_daemon.pipeline.models import configured_models
    from cxr_daemon.store import thresholds

    with site(config) as (settings, database, _spool):
        model = configured_models(settings.model)[0]
        present = thresholds.by_model(database).get(model, [])
        kept = [rule for rule in present if name.casefold() not in ("all", rule.name.casefold())]
        if kept == present:
            raise CxrError(printable(f"{model} has no such rule; it has {thresholds.in_words(present)}"))
        _change(database, model, kept)


@app.command()
def shares(
    days: Annotated[int, typer.Option(min=1, max=3650, help="Count the studies of this many days.")] = 30,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show what share of the site's studies each threshold would flag. This takes no labels."""
    from cxr_daemon.pipeline.models import configured_models
    from cxr_daemon.quality.live_cases import live_cases
    from cxr_daemon.quality.validation.assessment import flag_shares

    with site(config) as (settings, database, _spool):
        model = configured_models(settings.model)[0]
        cases = live_cases(database, database.now() - days * 86400).live
    found = flag_shares([case for case in cases if case.scoring.model == model])
    if found is None:
        raise CxrError(f"{model} has scored no study in {days} days; a pilot gives the same table for past studies")
    rows = ((name, found.studies[name], *(f"{share:.0%}" for share in row)) for name, row in found.groups.items())
    print_table(("Group", "Studies", *map(str, found.thresholds)), rows)
    print(f"\nModel {model}. This shows the work that a threshold makes, and not what it misses.")


def _change(database: "Database", model: str, rules: list["Rule"]) -> None:
    from cxr_daemon.store import thresholds

    thresholds.accept(database, model, rules, shell_user(), "local")
    print(printable(f"{model} now has {thresholds.in_words(rules)}. A running daemon follows within seconds."))
