"""The manual's examples run, and its links lead somewhere."""

import ast
import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from graphlib import TopologicalSorter
from itertools import filterfalse
from pathlib import Path

import matplotlib
import pytest

import recourse_graph
from recourse_graph.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HEAVY = "torch", "onnxruntime", "skl2onnx", "lifelines"  # not among the test dependencies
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


def heavy_imports(example):
    found = re.findall(r"^(?:import|from) (\w+)", example, re.M) if isinstance(example, str) else []
    return [name for name in found if name in HEAVY]


def run(chosen, page, folder, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "data", folder / "data")
    monkeypatch.chdir(folder)
    names = {"__name__": "__main__"}
    for example in chosen:
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), names)
        else:
            assert main(example) == 0


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    run(filterfalse(heavy_imports, examples(page)), page, tmp_path, monkeypatch)


@pytest.mark.parametrize("library", ["torch", "onnxruntime", "lifelines"])
def test_wrappers_run_where_their_library_is_installed(library, tmp_path, monkeypatch):
    page = ROOT / "docs/models.md"
    [wrapper] = [example for example in examples(page) if library in heavy_imports(example)]
    for name in heavy_imports(wrapper):
        pytest.importorskip(name)
    run([examples(page)[0], wrapper], page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_imports_run_one_way_down_the_architecture_table():
    table = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    depth = {
        name: n for n, row in enumerate(table) for name in re.findall(r"`(\w+)(?:/|\.py)`", row)
    }
    imports = {}
    for name in MODULES:
        tree = ast.parse(Path(importlib.import_module(name).__file__).read_text("utf-8"))
        statements = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        named = [(s.module, f"{s.module}.{alias.name}") for s in statements for alias in s.names]
        imports[name] = {part if part in MODULES else whole for whole, part in named} & {*MODULES}
        for other in imports[name]:
            own, used = (depth.get(m.split(".")[1], len(table)) for m in (name, other))
            assert own <= used, f"{name} imports {other}"
    assert len(list(TopologicalSorter(imports).static_order())) == len(MODULES)
