import re
import tomllib

import pytest
import typer

from cxr_daemon.cli import app
from cxr_daemon.config.loading import parse
from docs.generate import regenerated
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert text == regenerated(text), "run: uv run python docs/generate.py"
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_steps_for_connecting_add_up_to_a_configuration():
    steps = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/connect.md").read_text("utf-8"), flags=re.S)
    config = parse(tomllib.loads('data_dir = "data"\n' + "".join(steps)))
    assert (config.shadow, [each.name for each in config.destinations]) == (True, ["pacs", "ris"])


def test_every_command_and_alert_is_documented():
    commands = (ROOT / "docs/commands.md").read_text()
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in commands] == []
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/alerts.yml").read_text())
    assert [name for name in alerts if name not in (ROOT / "docs/runbook.md").read_text()] == []
