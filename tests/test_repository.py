import ast
import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from dotcount import cli
from dotcount.counter import fitting
from dotcount.data.scenes import Scene, save_scenes
from dotcount.detector.model import DetectorRecipe
from dotcount.experiments import report
from dotcount.experiments.study import TABLES, Study
from typer.testing import CliRunner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = [["formats"], ["data"], ["learning"], ["adscnet", "sod", "detector"], ["counter"], ["experiments"], ["cli"]]


@pytest.mark.parametrize("page", [p for p in PAGES if re.search("```(python|sh)", p.read_text())], ids=lambda p: p.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fitting, "fit_samples", partial(fitting.fit_samples, recipe=DetectorRecipe().lasting(60)))
    save_scenes(tmp_path, range(3), Scene(objects=(9, 12), gap=2.5))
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
    assert len(notebooks) == 13 and not any(cell.get("outputs") for book in notebooks for cell in book["cells"])


@pytest.mark.parametrize("scale", ["cpu", "full"])
@pytest.mark.parametrize("name", TABLES)
def test_committed_tables_are_what_the_records_give(name, scale):
    study = Study(name, scale)
    committed = pd.read_csv(study.folder / f"tables/{name}.csv", dtype={"note": str}).fillna({"note": ""})
    pd.testing.assert_frame_equal(committed, study.table, check_dtype=False)


def test_the_pages_show_the_tables_figures():
    assert report.headlines() in (ROOT / "README.md").read_text()
    assert report.speeds() in (ROOT / "docs/speed.md").read_text()
