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

from graphshoal.pipeline.api import estimators
from graphshoal.pipeline.cli.commands import app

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_flags_and_links_exist(page):
    known = typer.main.get_command(app).commands
    for name, rest in re.findall(r"(?:^|`)graphshoal ([a-z]+)( [^`#\n]*)", page.read_text(), re.MULTILINE):
        if name in known:
            flags = {"--help", *(flag for parameter in known[name].params for flag in parameter.opts)}
            assert set(re.findall(r" (--?[a-z][a-z-]*)", rest)) <= flags, f"graphshoal {name}{rest}"
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_settings.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run: python docs/make_settings.py"
