"""Runs the manual's examples: Python blocks, blocks that are files, and `$ zoo` lines, in the order of the page."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_examples_run(cli, page):
    names = {}
    for kind, text in BLOCK.findall(page.read_text("utf-8")):
        if kind == "console":
            for command, shown in re.findall(r"^\$ zoo (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                assert shown.strip() in cli(*shlex.split(command)).out
        elif file := re.match(r"# (\w+\.py)\n", text):
            Path(file[1]).write_text(text, "utf-8")
        else:
            exec(compile(text, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")) if not (page.parent / link).exists()
    ] == []
