"""Findings shows on a terminal or in a notebook, and nowhere else."""

import io
import os
import sys

import pytest

from recourse_graph import RecoursePlanner, progress
from recourse_graph.datasets import make_icu


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)


def fit_and_plan():
    stays = make_icu(n_stays=12)
    planner = RecoursePlanner(lambda table: table["MAP"], target=(70, None))
    planner.fit(stays[["MAP", "GCS"]], groups=stays["stay"])
    return planner.plan_many(stays.head(3))


@pytest.mark.parametrize("size", [(24, 80), (0, 0)], ids=["sized", "unsized"])
def test_a_terminal_shows_progress(monkeypatch, size):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, size)
    with os.fdopen(device, "w") as terminal, os.fdopen(screen, "rb", buffering=0) as reader:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            fit_and_plan()
        print("END", file=terminal, flush=True)
        shown = b""
        while b"END" not in shown:
            shown += reader.read(4096)
    assert b"Fitting" in shown and b"Planning" in shown and b"0/3" in shown


def test_a_notebook_shows_progress(monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    fit_and_plan()
    assert "Planning" in stream.getvalue()


def test_a_pipe_or_file_gets_nothing_even_with_a_notebook_library_imported(monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    fit_and_plan()
    assert capfd.readouterr() == ("", "")


def test_a_program_without_standard_error_still_plans(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert len(fit_and_plan()) == 3
