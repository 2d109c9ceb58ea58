"""The manual is true: its examples run, its links lead somewhere, and it leaves out no verb."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
import typer

import embedbank as eb
from embedbank.cli import app

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
SOURCE = PROJECT / "platform"


def examples(page):
    return re.findall(r"(?ms)(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)


@pytest.mark.parametrize(
    "path", [p for p in sorted(SOURCE.rglob("*.py")) if ">>> " in p.read_text()], ids=lambda p: p.stem
)
def test_the_docstring_examples_run(path):
    name = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    results = doctest.testmod(importlib.import_module(name))
    assert (results.failed, results.attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], file


def test_every_command_and_public_name_is_in_its_reference():
    commands = typer.main.get_command(app).commands
    assert [name for name in commands if f"`{name}" not in (PROJECT / "docs" / "command-line.md").read_text()] == []
    hooks = vars(eb.Store.__mro__[1])
    names = [*eb.__all__, *(name for name in vars(eb.Store) if not name.startswith("_") and name not in hooks)]
    reference = (PROJECT / "docs" / "python.md").read_text()
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
    assert all(hasattr(eb, name) for name in eb.__all__)
