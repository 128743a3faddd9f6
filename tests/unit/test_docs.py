import re

import pytest
import typer

from cxr_daemon.cli import app
from docs.generate import regenerated
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert text == regenerated(text), "run: uv run python docs/generate.py"
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_every_command_and_alert_is_documented():
    commands = (ROOT / "docs/commands.md").read_text()
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in commands] == []
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/alerts.yml").read_text())
    assert [name for name in alerts if name not in (ROOT / "docs/runbook.md").read_text()] == []
