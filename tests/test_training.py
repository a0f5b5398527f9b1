import itertools
from functools import partial

import numpy as np
import pytest
import torch
from dotcount.adscnet import Architecture, FrozenFeatures, recipe, vary
from dotcount.adscnet.inputs import Preprocessor
from dotcount.adscnet.training import predict_density, train_density_network
from dotcount.data.scenes import CROWD, draw_scene
from dotcount.learning import training
from dotcount.learning.backbones import calibrate_batch_norm, insert_batch_norm, make_backbone
from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.devices import fast_dtype, pick_device
from dotcount.learning.training import Schedule, train
from hypothesis import given
from hypothesis import strategies as st

CPU = torch.device("cpu")


@given(st.integers(0, 999), st.booleans(), st.sampled_from([0.0, 0.3]), st.integers(20, 70))
def test_dots_follow_their_pixels_through_any_crop(seed, rotate, zoom, side):
    # Each pixel holds its own position, so a crop tells where any of its points came from.
    image = torch.stack(torch.meshgrid(torch.arange(side) + 0.5, torch.arange(60) + 0.5, indexing="xy"), -1)
    dot = np.array([[[side / 2 + 0.3, 29.6]]])
    crops, shapes = Crops([image], [dot], 32, Augmentation(zoom, zoom, rotate, focus=1), seed).draw(4)
    for crop, moved in zip(crops, shapes):
        if len(moved) and (abs(moved - 16) < 15).all():
            grid = torch.tensor(moved[None] / 16 - 1)
            seen = torch.nn.functional.grid_sample(crop[None], grid, align_corners=False).flatten()
            assert seen.tolist() == pytest.approx(dot.ravel(), abs=0.01)


def test_the_network_is_the_papers():
    network = Architecture()(3, pretrained=False)
    kinds = [type(module) for module in network.backbone.modules()]
    assert kinds.count(torch.nn.Conv2d) == kinds.count(torch.nn.BatchNorm2d) == 10
    widths = [layer.conv.out_channels for layer in network.decoder if hasattr(layer, "conv")]
    assert widths == [512, 512, 512, 256, 128, 64]
    assert network(torch.randn(2, 3, 32, 48)).shape == (2, 1, 4, 6)


def test_inserted_batch_norm_keeps_the_function():
    (backbone, _), images = make_backbone("vgg11", [8], pretrained=False), torch.randn(4, 3, 32, 32)
    before = backbone(images)[0]
    insert_batch_norm(backbone)
    calibrate_batch_norm(backbone, images)
    assert torch.allclose(backbone(images)[0], before, atol=1e-4)


@pytest.mark.parametrize("features", [None, FrozenFeatures("resnet18.tv_in1k", components=8)])
def test_a_table_holds_each_images_own_inputs(features):
    images = [draw_scene(CROWD, seed).image[:height, :width] for seed, height, width in ((0, 50, 70), (1, 64, 33))]
    preprocessor = Preprocessor(features, CPU, pretrained=False)
    table = preprocessor.table(images, fit=True)
    assert all(torch.equal(table[n], preprocessor(image)) for n, image in enumerate(images))
    assert not table.pixels[-1].any()


def trained_counter(chosen, samples, seed):
    preprocessor = Preprocessor(chosen.features, CPU)
    inputs = preprocessor.table([sample.image for sample in samples], fit=True)
    network, curve = train_density_network(chosen, inputs, preprocessor.stride, [s.points for s in samples], seed)
    return lambda image: predict_density(network, preprocessor(image)).sum().item(), curve


@pytest.mark.parametrize("backbone", ["vgg11", "mcnn"])
def test_full_scale_recipes_take_a_step(backbone):
    network = partial(Architecture(backbone, widths=(16, 8)), pretrained=False)
    sample = draw_scene(CROWD, 0)
    count, curve = trained_counter(vary(recipe("full"), network=network, steps=2, batch=2, crop_px=32), [sample], 0)
    assert np.isfinite(curve[-1]["loss"]) and np.isfinite(count(sample.image[:35, :50]))


@pytest.mark.parametrize("loss", ["L2", "SC"])
def test_a_crowd_network_counts_unseen_scenes(loss):
    count, _ = trained_counter(recipe("demo", loss), [draw_scene(CROWD, seed) for seed in range(16)], 0)
    unseen = [draw_scene(CROWD, seed) for seed in range(100, 110)]
    true = np.array([len(scene.points) for scene in unseen])
    error = np.abs([count(scene.image) for scene in unseen] - true).mean()
    assert error < 0.15 * true.mean() and error < np.abs(true - true.mean()).mean() / 2


def test_a_seed_gives_one_training():
    samples, short = [draw_scene(CROWD, seed) for seed in range(2)], vary(recipe("demo"), steps=10)
    losses = [[point["loss"] for point in trained_counter(short, samples, seed)[1]] for seed in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_the_last_steps_train_with_fixed_batch_norm_statistics():
    network, modes = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1)), []

    def step(progress):
        if torch.is_grad_enabled():
            modes.append(network[1].training)
        return {"loss": network(torch.randn(2, 1, 4, 4)).square().mean()}

    train(network, step, Schedule(8, 2, 0.1, fixed_statistics=0.25))
    assert modes == [True] * 6 + [False] * 2


def test_a_non_finite_loss_stops_training():
    layer = torch.nn.Linear(1, 1)
    with pytest.raises(FloatingPointError, match="nan"):
        train(layer, lambda progress: {"loss": layer.weight.sum() * torch.nan}, Schedule(100, 1, 0.1))


def test_a_deadline_shortens_the_schedule_but_finishes_it(monkeypatch):
    monkeypatch.setattr(training.time, "perf_counter", itertools.count().__next__)  # a second a step
    layer, seen = torch.nn.Linear(1, 1), []
    train(layer, lambda progress: seen.append(progress) or {"loss": layer.weight.sum()}, Schedule(10_000, 1, 0.1), 50)
    assert len(seen) == 50 and seen[-1] > 0.95


def test_a_cpu_without_bf16_hardware_gets_fp32(monkeypatch, refused):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert fast_dtype(CPU) == torch.float32
    with refused("not available"):
        pick_device("abacus")
