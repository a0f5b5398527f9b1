import operator
import os
from functools import partial

import pytest
from distributed import LocalCluster
from dotcount.counter import fanout, folder
from dotcount.counter.fanout import fan_out
from dotcount.detector.model import Detector

LOCAL = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture
def cluster():
    """A real scheduler, with no worker yet. Workers are threads of this process, reached through TCP."""
    with LocalCluster(n_workers=0, processes=False, **LOCAL) as cluster:
        yield cluster


def test_a_worker_loads_the_model_from_its_bytes(cluster, counter, images, tmp_path, monkeypatch):
    monkeypatch.setattr(Detector, "__reduce_ex__", lambda *_: pytest.fail("the model was pickled"))
    folder._load_on_worker.cache_clear()
    cluster.scale(1)
    done = counter.predict_folder(images, tmp_path / "out", scheduler=cluster.scheduler_address, worker_device="cpu")
    assert done.objects().equals(counter.predict_folder(images, tmp_path / "here").objects())
    assert folder._load_on_worker.cache_info().misses == 1


def test_a_scheduler_with_no_worker_is_refused(cluster, counter, images, tmp_path, monkeypatch, refused, capsys):
    monkeypatch.setattr(fanout, "WORKER_WAIT_SECONDS", 0.2)
    before = counter.predict_folder(images, out := tmp_path / "out").to_dataframe()
    with refused("no worker came"):
        counter.predict_folder(images, out, scheduler=cluster.scheduler_address, overwrite=True)
    assert "has no worker" in capsys.readouterr().err
    assert folder.FolderResult(out, {}).to_dataframe().equals(before)


def test_losing_the_last_worker_ends_the_wait(cluster, monkeypatch, refused):
    cluster.scale(1)
    answers = fan_out(abs, [-1, -2], cluster.scheduler_address)
    assert next(answers) == (-1, 1)
    monkeypatch.setattr(fanout, "WORKER_WAIT_SECONDS", 0.2)
    cluster.sync(cluster.workers[0].close)
    with refused("no worker came"):
        next(answers)


def test_an_item_that_kills_its_workers_is_named_after_the_rest_are_done(refused):
    items, answers = [partial(os._exit, 1), partial(abs, -1)], []
    with (
        LocalCluster(n_workers=1, scheduler_kwargs={"allowed_failures": 0}, **LOCAL) as cluster,
        refused("_exit.*died"),
    ):
        for _, answer in fan_out(operator.call, items, cluster.scheduler_address):
            answers.append(answer)
    assert answers == [1]
