import itertools

import numpy as np
import pytest
import torch
from dotcount.adscnet.model import CrowdModel
from dotcount.adscnet.networks import Architecture, DensityNetwork
from dotcount.adscnet.recipes import ADSCNET_GPU, BEST_GPU, vary
from dotcount.data.scenes import CROWD, draw_scene
from dotcount.experiments.crowd_tables import adscnet_recipe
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
    network = DensityNetwork(Architecture(), pretrained=False)
    kinds = [type(module) for module in network.backbone.modules()]
    assert kinds.count(torch.nn.Conv2d) == kinds.count(torch.nn.BatchNorm2d) == 10
    assert [layer.conv.out_channels for layer in network.decoder if hasattr(layer, "conv")] == [512] * 3 + [
        256,
        128,
        64,
    ]
    assert network(torch.randn(2, 3, 32, 48)).shape == (2, 1, 4, 6)


def test_inserted_batch_norm_keeps_the_function():
    (backbone, _), images = make_backbone("vgg11", [8], pretrained=False), torch.randn(4, 3, 32, 32)
    before = backbone(images)[0]
    insert_batch_norm(backbone)
    calibrate_batch_norm(backbone, images)
    assert torch.allclose(backbone(images)[0], before, atol=1e-4)


@pytest.mark.parametrize("recipe", [ADSCNET_GPU, BEST_GPU, vary(ADSCNET_GPU, backbone="mcnn")])
def test_full_scale_recipes_take_a_step(recipe):
    sample = draw_scene(CROWD, 0)
    model = CrowdModel(vary(recipe, steps=2, batch=2, crop_px=32), CPU, pretrained=False)
    assert np.isfinite(model.fit([sample], 0)[-1]["loss"])
    assert np.isfinite(model.find(sample.image[:35, :50], sample.levels).count)


def test_training_learns_and_is_repeatable():
    samples, curves = [draw_scene(CROWD, seed) for seed in range(4)], []
    for _ in range(2):
        torch.manual_seed(1)
        curves.append(
            [point["crop_error"] for point in CrowdModel(vary(adscnet_recipe("demo"), steps=60), CPU).fit(samples, 1)]
        )
    assert curves[0] == curves[1] and np.mean(curves[0][-5:]) < curves[0][0] / 2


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
