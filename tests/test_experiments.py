import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from dotcount import L2Loss, SelfCorrectionLoss, adscnet
from dotcount.data.scenes import Scene, save_scenes
from dotcount.experiments import CrowdRun, ObjectRun, OwnData, Study
from dotcount.experiments.notebook import check_parameters
from dotcount.experiments.records import read_record
from dotcount.experiments.run import Run
from dotcount.experiments.running import train_missing
from dotcount.experiments.study import reproduce
from dotcount.sod.methods import TrueDots

EXTRA_ERROR = 0


@dataclass(frozen=True)
class Toy(Run):
    error: float = 0
    fuse: str = ""  # the first process to find this file removes it and dies

    def rough_seconds(self, device):
        return 60

    def measure(self, data, device):
        if self.fuse and os.path.exists(self.fuse):
            os.remove(self.fuse)
            os.kill(os.getpid(), 9)
        count = 5 + self.error + self.seed + EXTRA_ERROR
        return {"figures": {}, "pid": os.getpid(), "images": {"": {"true": [5, 5], "count": [count] * 2}}}


@pytest.fixture
def toy(tmp_path):
    def make(scale="cpu", **options):
        study = Study("toy", scale, metrics=["mae"], results=tmp_path, **options)
        for n in range(3):
            study.add(f"row {n}", Toy("generated_objects", n, str(tmp_path / "fuse") if n == 1 else ""))
        return study

    return make


def test_records_are_reused_and_tables_average_their_seeds(toy, tmp_path, capsys):
    toy(seeds=1).run()
    assert "3 run(s), which take roughly 3 minute(s)" in capsys.readouterr().err
    line = toy().run().lines().iloc[2]
    assert (line.measured, line.sd, line.seeds) == (3, 1, 3) and "Training 6 run(s)" in capsys.readouterr().err
    assert (
        (tmp_path / "cpu/tables/toy.csv")
        .read_text()
        .startswith("row,dataset,metric,measured,sd,seeds,published,note\n")
    )


def test_a_table_rounds_its_figures_once(tmp_path):
    study = Study("toy", "cpu", seeds=1, metrics=["mae"], results=tmp_path)
    study.add("row", Toy("generated_objects", 82.746))
    assert "| row | 82.7 |" in study.run().table().text  # rounding the file's 82.75 would give 82.8
    assert pd.read_csv(tmp_path / "cpu/tables/toy.csv").measured.item() == 82.75


def test_with_no_scale_the_most_complete_results_are_shown_and_nothing_is_trained(toy, capsys):
    toy("cpu").run()
    toy("full", seeds=1).run()
    study = toy(None)
    study.add("mine", Toy("generated_objects", 9))
    assert study.scale == "cpu" and study.run().lines().note.tolist() == ["", "", "", "not measured"]
    assert 'Set scale = "cpu" to train what is missing: 3 run(s)' in capsys.readouterr().err
    toy("full").run()
    assert toy(None).scale == "full"


def test_records_of_other_code_are_shown_as_outdated_and_get_no_verdict(toy, monkeypatch):
    toy().run()
    monkeypatch.setattr(sys.modules[__name__], "EXTRA_ERROR", 10)
    study = toy(None).run()
    assert study.lines().measured.tolist() == [1, 2, 3] and set(study.lines().note) == {"outdated"}
    assert study.compare("row 0", "row 2").verdict == "outdated"
    assert toy().run().lines().measured.tolist() == [11, 12, 13]
    monkeypatch.undo()
    assert toy(None).lines().measured.tolist() == [1, 2, 3] and set(toy(None).lines().note) == {""}


@pytest.mark.parametrize(
    ("scale", "seeds", "verdict"),
    [("cpu", 3, "reproduced"), ("cpu", 2, "no verdict under 3 seeds"), ("demo", 3, "no verdict at the demo scale")],
)
def test_a_verdict_needs_three_seeds_and_a_real_scale(toy, scale, seeds, verdict):
    assert toy(scale, seeds=seeds).run().compare("row 0", "row 2").verdict == verdict


def test_a_verdict_shows_the_papers_gap_and_says_what_it_cannot_test(toy):
    study = toy().run()
    cells = study.compare("row 2", "row 0", published=1.5).cells()
    assert (cells["our gap"], cells["paper's gap inside?"]) == ("-2.0 MAE", "no")
    assert cells["verdict"] == "contradicted on stand-in data"
    assert study.claim("under 9", {"row 0": -1}, offset=9, absolute=True).verdict == "not testable at this scale"


def test_full_scale_crowd_runs_wait_for_a_gpu(tmp_path):
    study = Study("mine", "full", data="generated_crowds", results=tmp_path)
    for loss in ("L2", "SC"):
        study.add(loss, adscnet.recipe("full", loss))
    assert study.run(device="cpu").compare("SC", "L2").verdict == "needs a GPU" and not list(tmp_path.glob("*/runs"))


def test_every_setting_tells_runs_apart():
    base = adscnet.recipe("cpu")
    recipes = [base, replace(base, crop_px=64), adscnet.vary(base, steps=9), adscnet.vary(base, neck=8)]
    recipes += [replace(base, loss=loss) for loss in (L2Loss(), SelfCorrectionLoss(3), SelfCorrectionLoss(balance=1))]
    runs = [CrowdRun("shanghaitech_a", recipe) for recipe in recipes]
    runs += [replace(runs[0], moved_share=0.5), replace(runs[0], score_on="validation")]
    assert len({run.file_prefix() for run in runs}) == len(runs)
    assert CrowdRun("shanghaitech_a", replace(base, loss=SelfCorrectionLoss(2))).file_prefix() == runs[0].file_prefix()


def test_a_readers_own_loss_network_and_data_make_a_row(tmp_path):
    def count_loss(density, points):
        return (density.sum((1, 2, 3)) - torch.tensor([len(dots) for dots in points])).abs().mean()

    def one_layer(channels):
        return torch.nn.Sequential(torch.nn.Conv2d(channels, 1, 8, stride=8), torch.nn.Softplus())

    def study_of():
        study = Study("mine", "demo", data=OwnData(tmp_path / "images", tmp_path / "dots.csv"), results=tmp_path)
        study.add(
            "mine", adscnet.vary(adscnet.recipe("demo"), loss=count_loss, network=one_layer, features=None, steps=5)
        )
        return study

    save_scenes(tmp_path, range(4), Scene(side=96, objects=(4, 8)))
    record = study_of().run(device="cpu").row("mine").first_record
    assert record["images"][""]["name"] == ["scene_003.png"] and record["figures"]["parameters"] == 3 * 64 + 1
    assert not study_of().row("mine").jobs
    pd.read_csv(tmp_path / "dots.csv")[1:].to_csv(tmp_path / "dots.csv", index=False)
    assert study_of().row("mine").outdated


def test_a_record_names_the_device_that_computed_it():
    assert ObjectRun("generated_objects", TrueDots()).execute(torch.device("cuda"))["device"].startswith("CPU")


@pytest.mark.parametrize(("release", "notes"), [("version_0_1", ["outdated"]), ("version_0_2", ["", "outdated"])])
def test_released_records_open_whole_and_stand_in_their_rows(tmp_path, release, notes):
    (path,) = shutil.copytree(Path(__file__).parent / release / "runs", tmp_path / "cpu/runs").iterdir()
    assert read_record(path) == json.loads(path.read_text())
    (study,) = reproduce(["em_iterations"], "cpu", tmp_path, minutes=0, device="cpu")
    line = study.lines().query("row == 'SC, 2 EM' and metric == 'mae'").iloc[0]
    columns = pd.DataFrame(read_record(path)["images"][""])
    assert line.note in notes and line.measured == pytest.approx((columns["count"] - columns.true).abs().mean())


def test_damaged_and_newer_records_are_refused(write, refused):
    for text, message in (('{"format": 99}', "newer dotcount"), ('{"format"', "damaged")):
        with refused(message):
            read_record(write("record.json", text))


def test_a_misspelt_notebook_parameter_is_an_error(refused):
    check_parameters(["scale = 'demo'", "# Parameters\nscale = 'cpu'"])
    with refused("no parameter scael"):
        check_parameters(["scale = 'demo'", "# Parameters\nscael = 'cpu'"])


@pytest.fixture
def scheduler():
    """A real scheduler with two worker processes, which nothing restarts."""
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
        workers = [subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with Client(cluster) as client:
                client.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_runs_survive_a_killed_dask_worker(scheduler, toy, tmp_path, write):
    address, workers = scheduler
    write("fuse", "")
    study = toy(seeds=1)
    train_missing(study.rows, scheduler=address, device="cpu")
    assert toy(None).lines().measured.tolist() == [0, 1, 2] and [worker.poll() for worker in workers].count(-9) == 1
    assert os.getpid() not in [read_record(path)["pid"] for path in (tmp_path / "cpu/runs").iterdir()]
