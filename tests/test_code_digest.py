import ast
import importlib
import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch
from dotcount import adscnet
from dotcount.adscnet import self_correction
from dotcount.counter import folder
from dotcount.crowd import network as crowd_network
from dotcount.data.datasets import REPOSITORY
from dotcount.detector import network
from dotcount.errors import InputError
from dotcount.experiments import CrowdRun, ObjectRun
from dotcount.experiments.code_digest import code_digest
from dotcount.experiments.network_methods import OurDetector
from dotcount.experiments.notebook_cells import run_experiment_cells
from dotcount.experiments.study import defined_studies
from dotcount.experiments.syntax_text import syntax_text
from dotcount.learning.settings import as_plain

from benchmarks import interfaces, methods
from benchmarks.speed import SpeedRun

SOURCE = '''
import torch

WEIGHT = 2

def helper(x, power=1):
    return WEIGHT * x**power

def unused():
    return 1

class Loss(torch.nn.Module):
    """One."""
    _FLOOR = 0.5

    def forward(self, density, points):
        if density is None:
            raise ValueError("none")
        return self.term(density)  # a comment

    def term(self, density):
        return helper(density).sum() + self._FLOOR
'''


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    """Of the loss in a module of a new name."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def digest(source):
        names.append(name := f"own_loss_{len(names)}")
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return code_digest(importlib.import_module(name).Loss())

    yield digest
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WEIGHT = 2", "WEIGHT = 3"),
        ("power=1", "power=2"),
        ("WEIGHT * x", "WEIGHT + x"),
        (".sum()", ".mean()"),
        ("0.5", "0.6"),
    ],
)
def test_a_change_to_what_is_computed_changes_it(digest_of, old, new):
    assert digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a comment", "another"),
        ("One.", "Two."),
        ('"none"', '"nothing"'),
        ("return 1", "return 2"),
        ("(x, ", "(\n\nx: float, "),
    ],
)
def test_moving_rewording_and_code_that_is_not_reached_do_not(digest_of, old, new):
    assert digest_of(SOURCE.replace(old, new)) == digest_of(SOURCE)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a = x + 1; return a * a", "total = x + 1; return total * total", True),
        ("a = [a for a in x]; return [a for a in a]", "b = [c for c in x]; return [d for d in b]", True),
        ("a = 1; return lambda: a", "b = 1; return lambda: b", True),
        ("[a := n for n in x]; return a", "[b := n for n in x]; return b", True),
        ("a, b = x; return a - b", "b, a = x; return a - b", False),
        ("a = 1; return a", "b = 1; return a", False),
        ("a = 1; return [a for a in x]", "a = 1; return [a for b in x]", False),
        ("return [a for a in a]", "return [b for b in b]", False),
        ("a = 1; return lambda a: a", "b = 1; return lambda a: b", False),
        ("a = 1; return lambda c=a: c", "b = 1; return lambda c=a: c", False),
        ("x = 1; return x, y", "y = 1; return y, y", False),
        ("global a; a = 1", "global a; b = 1", False),
        (
            "a = b = 0\n def g(): nonlocal a; a = 1\n return a",
            "b = a = 0\n def g(): nonlocal a; a = 1\n return b",
            False,
        ),
    ],
)
def test_a_variables_name_counts_only_where_it_changes_the_meaning(one, other, same):
    texts = [syntax_text(ast.parse(f"def f(x, y):\n {body}").body[0]) for body in (one, other)]
    assert (texts[0] == texts[1]) == same


def test_every_version_of_python_gives_the_same_digest(digest_of):
    """Or a new one would outdate every record. Annotated fields and imports are what versions have differed in."""
    source = SOURCE.replace("_FLOOR =", "_FLOOR: float =").replace(
        "    return WEIGHT", "    import os\n    return WEIGHT"
    )
    assert digest_of(source) == "71635f6de3"


def test_a_notebook_cell_counts_as_a_file_does(digest_of, write):
    path = write("a.ipynb", json.dumps({"cells": [{"metadata": {"tags": ["experiment"]}, "source": [SOURCE]}]}))
    assert code_digest(run_experiment_cells(path, {})["Loss"]()) == digest_of(SOURCE)


def test_functions_without_source_closures_and_partials_are_told_apart():
    def times(factor):
        return lambda x: factor * x

    functions = [eval("lambda x: x + 1"), eval("lambda x: x - 1"), times(1), times(2), partial(times, 1), lambda x: -x]
    assert len({code_digest(function) for function in functions[:4] + functions[5:]}) == 5
    assert code_digest(functions[4]) != code_digest(partial(pow, 1))
    assert as_plain(partial(round, ndigits=1)) != as_plain(partial(round, ndigits=2))


def test_a_run_reaches_the_librarys_loss(monkeypatch):
    run = CrowdRun("shanghaitech_a", adscnet.recipe("cpu"))
    before = run.code_digest()
    monkeypatch.setattr(self_correction, "LEAST_MASS", 1e-3)
    assert run.code_digest() != before


def test_a_run_of_the_detector_does_not_follow_the_crowd_counter(monkeypatch):
    run = ObjectRun("generated_objects", OurDetector(unaided=True))
    before = run.code_digest()
    monkeypatch.setattr(crowd_network, "DROPOUT", 0.5)
    assert run.code_digest() == before
    monkeypatch.setattr(network, "STRIDE", 3)
    assert run.code_digest() != before


def test_a_run_of_the_detector_refuses_a_fit_by_another_method(monkeypatch):
    monkeypatch.setattr("dotcount.counter.fitting.choose_method", lambda *_: ("superpixel", "as a test"))
    with pytest.raises(InputError, match="would not be the detector's"):
        ObjectRun("generated_objects", OurDetector(unaided=True)).execute(torch.device("cpu"))


@pytest.mark.parametrize(
    ("benchmark", "module", "constant"),
    [
        (methods.self_correction_memory, self_correction, "LEAST_MASS"),
        (methods.detector_default_fit, network, "STRIDE"),
        (interfaces.count_folder, folder, "THREADS"),
    ],
)
def test_a_benchmark_follows_the_code_that_it_runs_without_naming_it(benchmark, module, constant, monkeypatch):
    run = SpeedRun("generated_objects", benchmark)
    before = run.code_digest()
    monkeypatch.setattr(module, constant, 3)
    assert run.code_digest() != before


def test_the_place_of_the_checkout_does_not_count(tmp_path):
    shutil.copytree(REPOSITORY / "lib", tmp_path / "lib")
    code = "from dotcount.experiments import code_digest as c, study; print(c.code_digest(study.defined_studies))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "lib")}
    elsewhere = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert elsewhere.strip() == code_digest(defined_studies)
