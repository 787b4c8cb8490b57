"""The manual's examples run, and its links lead somewhere."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import matplotlib
import pytest

import recourse_graph
from recourse_graph.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(recourse_graph.__path__, "recourse_graph.")
    if not module.name.endswith("__main__")
]


def examples(page):
    """Python blocks, and the `$ recourse-graph` lines of console blocks."""
    found = []
    for kind, text in re.findall(
        r"^```(python|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    ):
        commands = re.findall(r"^\$ recourse-graph (.*)", text.replace("\\\n", " "), re.M)
        found += [text] if kind == "python" else map(shlex.split, commands)
    return found


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), names)
        else:
            assert main(example) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10
