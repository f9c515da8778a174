"""The examples in the README and the docs are run as a reader would run them."""

import doctest
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from graphshoal.pipeline import chain
from graphshoal.pipeline.api import estimators
from graphshoal.pipeline.cli.commands import app
from graphshoal.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {"graphshoal": [sys.executable, "-m", "graphshoal"], "python": [sys.executable]}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    return [words for line in block.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


def execute(program, *arguments):
    """make is only asked what it would do: its targets install, download, or run these very tests."""
    if program == "source":
        return ""
    start = ["make", "--dry-run", "--directory", ROOT] if program == "make" else PROGRAMS[program]
    done = subprocess.run([*start, *arguments], capture_output=True, text=True, env=os.environ | {"MAKEFLAGS": ""})
    assert done.returncode == 0, done.stderr
    return done.stderr + done.stdout


@pytest.mark.parametrize(
    "name", ["README.md", "docs/walkthrough.md", "docs/cli.md", "docs/python.md", "docs/levels.md"]
)
def test_examples_run_and_print_what_the_page_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if name == "docs/python.md":
        execute("python", "examples/shop.py")
    printed, scope, found = "", {}, blocks(ROOT / name)
    assert {"sh", "python"} & {language for language, _ in found}
    for language, block in found:
        if language == "sh":
            printed = "".join(execute(*words) for words in commands(block))
        elif language == "python":
            exec(block, scope)
        elif language == "output":
            assert [line for line in block.splitlines() if line not in printed] == []
    if name == "docs/walkthrough.md":  # product i is of department i % 4
        clusters = scope["products"].cluster.to_numpy().reshape(-1, 4)
        arrivals = scope["pd"].read_csv("arrivals.csv").cluster.to_numpy().reshape(-1, 4)
        assert len(set(clusters[0])) == 4
        assert (clusters == clusters[0]).mean() > 0.98
        assert (arrivals == clusters[0]).all()


def test_docstring_examples():
    failed, attempted = doctest.testmod(estimators)
    assert attempted and not failed


def unknown_commands(text):
    """The commands in the text's code that do not exist, or that have a flag which does not."""
    known, unknown = typer.main.get_command(app).commands, []
    fenced = r"^```(\w*)\n(.*?)^```"
    lines = re.findall(r"`([^`]+)`", re.sub(fenced, "", text, flags=re.DOTALL | re.MULTILINE))
    for language, block in re.findall(fenced, text, re.DOTALL | re.MULTILINE):
        lines += block.replace("\\\n", " ").splitlines() if language in ("", "sh") else []
    for line in lines:
        if found := re.match(r"graphshoal ([a-z][\w-]*)([^#|]*)", line):
            options = {flag for p in getattr(known.get(found[1]), "params", ()) for flag in p.opts + p.secondary_opts}
            if found[1] not in known or set(re.findall(r" (--?[a-z][a-z-]*)", found[2])) - {"--help", *options}:
                unknown.append(line)
    return unknown


def test_a_command_or_flag_that_does_not_exist_is_noticed():
    text = "Run `graphshoal status DIR` or `graphshoal polish`.\n```sh\ngraphshoal run --out a \\\n  --faster\n```\n"
    assert [line.split()[1] for line in unknown_commands(text)] == ["polish", "run"]


def test_the_table_of_commands_lists_them_all():
    table = (ROOT / "docs/cli.md").read_text().split("\n\n")[2]
    assert set(re.findall(r"^\| `([a-z]+)", table, re.MULTILINE)) == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_commands_flags_and_links_exist(page):
    assert unknown_commands(page.read_text()) == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", name.lower()).replace(" ", "-") for name in headings], target


def test_the_picture_shows_every_stage():
    ((_, picture),) = [block for block in blocks(ROOT / "docs/design.md") if block[0] == "mermaid"]
    for method in ("s3gc", "segsc"):
        assert {stage.name for stage in chain.stages(Settings(method=method))} <= set(picture.split())


def test_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_settings.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run: python docs/make_settings.py"
