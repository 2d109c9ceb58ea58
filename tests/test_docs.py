"""The manual is true: its examples run, its links lead somewhere, and it leaves out no verb."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app
from embedbank.pipeline import telecom

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]
SOURCE = PROJECT / "platform"


def examples(page):
    return re.findall(r"(?ms)(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text())


def commands(page):
    blocks = "".join(re.findall(r"(?ms)^```(?:sh|console)\n(.*?)^```", page.read_text())).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^(?:\$ )?embedbank (.*)", blocks)]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "tutorial.md#sample-files" in page.read_text():
        exec(examples(PROJECT / "docs" / "tutorial.md")[0], {})
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)
    for words in commands(page) if page.stem == "tutorial" else ():
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0, words


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_the_commands_shown_exist_and_take_their_options(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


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


def test_the_pages_that_the_source_names_exist():
    named = {name for path in SOURCE.rglob("*.py") for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (PROJECT / name).exists()] == []


def test_every_page_is_in_the_readme():
    contents = PAGES[0].read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(PROJECT)})" not in contents] == []


def test_every_command_and_public_name_is_in_its_reference():
    verbs = typer.main.get_command(app).commands
    assert [name for name in verbs if f"`{name}" not in (PROJECT / "docs" / "command-line.md").read_text()] == []
    hooks = vars(eb.Store.__mro__[1])
    names = [*eb.__all__, *(name for name in vars(eb.Store) if not name.startswith("_") and name not in hooks)]
    reference = (PROJECT / "docs" / "python.md").read_text()
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
    assert all(hasattr(eb, name) for name in eb.__all__)


def test_the_readme_example_runs_on_the_files_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    telecom.write(tmp_path, size="small", seed=0)
    for name in ("tickets", "labels", "offers"):
        pd.read_parquet(f"{name}.parquet").head(2000 if name == "labels" else None).to_csv(f"{name}.csv", index=False)
    exec(re.search(r"(?ms)^```python\n(.*?)^```", PAGES[0].read_text())[1], {})
    assert {row["model"] for row in eb.Store("my_store").models()} == {"churn", "upgrade"}
