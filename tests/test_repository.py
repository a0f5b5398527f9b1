import ast
import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from dotcount import cli
from dotcount.counter import fitting
from dotcount.counter.stages import Recipes
from dotcount.data.scenes import Scene, save_scenes
from dotcount.detector.recipe import DetectorRecipe
from dotcount.experiments import Study, index, pages
from dotcount.experiments.notebook_cells import run_experiment_cells
from dotcount.experiments.study import defined_studies
from dotcount.learning.classifier import ClassifierRecipe
from typer.testing import CliRunner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = [
    ["formats"],
    ["data"],
    ["learning"],
    ["adscnet", "sod", "detector", "crowd"],
    ["counter"],
    ["experiments"],
    ["cli"],
]


@pytest.mark.parametrize("page", [p for p in PAGES if re.search("```(python|sh)", p.read_text())], ids=lambda p: p.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brief = Recipes(DetectorRecipe().lasting(60), ClassifierRecipe(crop_px=64).lasting(20))
    for name in ("fit_samples", "fit_further"):
        monkeypatch.setattr(fitting, name, partial(getattr(fitting, name), recipes=brief))
    scene = Scene(objects=(9, 12), gap=2.5)
    save_scenes(tmp_path, range(4), scene)
    save_scenes(tmp_path / "cells", range(4), replace(scene, class_shares=(0.6, 0.4, 0)))
    shutil.copy("images/scene_000.png", "new.jpg")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
        for line in re.findall("^dotcount (.*)", code, re.MULTILINE) if language == "sh" else []:
            assert CliRunner().invoke(cli.app, shlex.split(line, comments=True), catch_exceptions=False).exit_code == 0


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "results/README.md"]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_imports_run_one_way_and_no_method_imports_another():
    for rank, layer in enumerate(LAYERS):
        for folder in layer:
            forbidden = {name for higher in LAYERS[rank:] for name in higher} - {folder}
            for file in (ROOT / "lib/dotcount" / folder).rglob("*.py"):
                for node in ast.walk(ast.parse(file.read_text())):
                    if isinstance(node, ast.ImportFrom) and node.module.startswith("dotcount."):
                        assert node.module.split(".")[1] not in forbidden, file


def test_notebooks_are_saved_without_outputs():
    notebooks = [json.loads(path.read_text()) for path in ROOT.glob("notebooks/*.ipynb")]
    assert len(notebooks) == 14 and not any(cell.get("outputs") for book in notebooks for cell in book["cells"])


@pytest.fixture(scope="module")
def studies():
    """Every study, at each scale that has results."""
    shown = {}
    for scale in ("cpu", "full"):
        with patch.dict(os.environ, DOTCOUNT_SHOW=scale):
            shown |= {(name, study.scale): study for name, study in defined_studies(None).items()}
    return shown


def test_committed_tables_are_what_the_records_give(studies):
    for study in studies.values():
        path, lines = study.results / study.scale / f"tables/{study.name}.csv", study.lines()
        if path.exists() or lines.measured.notna().any():
            committed = pd.read_csv(path, dtype={"note": str}).fillna({"note": ""})
            rounded = lines.round({"measured": 2, "sd": 2})
            pd.testing.assert_frame_equal(committed, rounded, check_dtype=False, obj=study.name)


def test_every_committed_record_is_shown_and_was_made_by_committed_code(studies):
    rows = [row for study in studies.values() for row in study.rows]
    shown = [record for row in rows for folds in row.records.values() for record in folds]
    for path in [*ROOT.glob("results/cpu/runs/*"), *ROOT.glob("results/full/runs/*")]:
        record = json.loads(path.read_text())
        assert record in shown and (record["format"] == 1 or re.fullmatch("[0-9a-f]+", record["commit"])), path.name


def test_the_html_page_of_an_experiment_opens_with_its_answer_and_shows_no_code(tmp_path):
    pages.publish(ROOT / "results/cpu/notebooks/05_em_iterations.ipynb", tmp_path, "full")
    html = (tmp_path / "cpu/notebooks/05_em_iterations.html").read_text(encoding="utf-8")
    assert html.index("Answer.") < html.index("<table") and 'class="input_area' not in html


def test_the_index_and_the_manual_show_what_the_pages_do():
    rendered = pages.rendered_pages(ROOT / "results")
    assert (ROOT / "results/README.md").read_text() == index.index_text(rendered)
    for page in PAGES:
        assert index.fill_in_excerpts(page.read_text(), rendered) == page.read_text(), page.name


def test_the_own_loss_of_notebook_05_makes_a_row(tmp_path):
    path = ROOT / "notebooks/05_em_iterations.ipynb"
    variables = run_experiment_cells(path, {"scale": "demo", "iterations": []})
    variables["study"] = study = Study("em_iterations", "demo", results=tmp_path)
    exec(
        re.search("```python\n(.*)```", "".join(json.loads(path.read_text())["cells"][-1]["source"]), re.DOTALL)[1],
        variables,
    )
    assert study.lines().query("row == 'L2 and count' and metric == 'mae'").measured.item() < 25
