import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from dotcount.experiments import study
from dotcount.experiments.claims import verdicts
from dotcount.experiments.notebook import check_parameters
from dotcount.experiments.records import Run
from dotcount.experiments.statistics import paired_bootstrap
from dotcount.experiments.study import Study, reproduce
from dotcount.experiments.table import Row


@dataclass(frozen=True)
class Toy(Run):
    error: int = 0
    fuse: str = ""  # the first process to find this file removes it and dies

    version = 1
    label = "toy"

    def measure(self, device):
        if self.fuse and os.path.exists(self.fuse):
            os.remove(self.fuse)
            os.kill(os.getpid(), 9)
        return {
            "figures": {},
            "pid": os.getpid(),
            "images": {"": {"true": [5, 5], "count": [5 + self.error + self.seed] * 2}},
        }


@pytest.fixture
def toy(monkeypatch, tmp_path):
    rows = [Row(f"row {n}", (Toy("generated_crowds", n, str(tmp_path / "fuse") * (n == 1)),)) for n in range(4)]
    monkeypatch.setitem(study.TABLES, "toy", lambda scale: rows)
    return lambda **options: reproduce(["toy"], "demo", tmp_path, **options)[0]


def test_records_are_reused_and_tables_average_their_seeds(toy, tmp_path, capsys):
    assert toy(minutes=0).table.note.str.contains("not measured").all()
    toy()
    line = toy(seeds=3).table.query("row == 'row 2' and metric == 'mae'").iloc[0]
    assert (line.measured, line.sd, line.seeds) == (3, 1, 3) and "4 run(s) reused" in capsys.readouterr().err
    assert (
        (tmp_path / "demo/tables/toy.csv")
        .read_text()
        .startswith("row,dataset,metric,measured,sd,seeds,published,note\n")
    )


def test_an_outdated_record_is_marked_until_it_is_replaced(toy, monkeypatch):
    toy()
    monkeypatch.setattr(Toy, "version", 2)
    monkeypatch.setattr(Toy, "needs_gpu", True)
    monkeypatch.setattr(study.torch.cuda, "is_available", lambda: False)
    table = toy().table
    assert table.note.str.contains("outdated").all() and table.measured.notna().all()
    monkeypatch.setattr(Toy, "needs_gpu", False)
    assert not toy().table.note.str.contains("outdated").any()


def test_every_setting_is_part_of_a_records_name():
    run = Study("adscnet", "cpu").rows[0].runs[0]
    others = [run.with_seed(1), replace(run, noisy_share=0.5), replace(run, recipe=replace(run.recipe, crop_px=64))]
    assert len({other.file_name for other in [run, *others]}) == 4


def test_verdicts_follow_the_paired_differences():
    true = np.zeros(100)
    errors, noise = np.random.default_rng(0).uniform(10, 200, 100), np.random.default_rng(1).normal(0, 5, 50)

    def verdict(change):
        rows = [[{"true": true, "count": count}] for count in (errors, errors + change)]
        return paired_bootstrap([[(1, "mae", rows[0]), (-1, "mae", rows[1])]]).verdict

    assert [verdict(change) for change in (-1, 1, np.r_[noise, -noise])] == [
        "reproduced",
        "contradicted",
        "not distinguishable",
    ]


def test_without_records_every_claim_reads_not_measured(tmp_path):
    assert set(verdicts(Study("dilation", "full", tmp_path)).verdict) == {"not measured"}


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


def test_dask_survives_a_killed_worker_and_counts_folders(scheduler, toy, tmp_path, write, counter, scenes):
    address, workers = scheduler
    write("fuse", "")
    assert toy(scheduler=address).table.query("metric == 'mae'").measured.tolist() == [0, 1, 2, 3]
    assert [worker.poll() for worker in workers].count(-9) == 1
    records = [json.loads(path.read_text()) for path in (tmp_path / "demo/runs").iterdir()]
    assert len(records) == 4 and os.getpid() not in [record["pid"] for record in records]

    folder = [write(f"images/{n}.png", scenes[n].image) for n in range(3)][0].parent
    counts = counter.predict_folder(folder, tmp_path / "out", scheduler=address).to_dataframe()["count"]
    assert counts.tolist() == [counter.predict(scene.image).count for scene in scenes[:3]]


def test_every_full_scale_crowd_run_waits_for_a_gpu():
    for scale in ("cpu", "full"):
        runs = [run for name in list(study.TABLES)[:8] for row in Study(name, scale).rows for run in row.runs]
        assert {run.needs_gpu for run in runs} == {scale == "full"}
