"""Training a density network by a recipe (section 4.1), and predicting with it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dotcount.adscnet.recipes import Recipe
from dotcount.adscnet.self_correction import L2Loss
from dotcount.learning.backbones import calibrate_batch_norm
from dotcount.learning.crops import Crops, PixelTable, chances_by_count
from dotcount.learning.devices import fast_dtype, forward, to_device
from dotcount.learning.training import Curve, train

CALIBRATION_CROPS = 16


def train_density_network(
    recipe: Recipe, inputs: PixelTable, stride: int, dots: Sequence[np.ndarray], seed: int, seconds: float = math.inf
) -> tuple[nn.Module, Curve]:
    """`inputs` are the preprocessed images, with a cell for every `stride` pixels; `dots` are in those pixels."""
    device = inputs.pixels.device
    torch.manual_seed(seed)
    network = recipe.network(inputs.pixels.shape[1])
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    chances = chances_by_count(dots, recipe.crowd_sampling)
    shapes = [points[:, None] / stride for points in dots]
    crops = Crops(inputs, shapes, recipe.crop_px // stride, recipe.augmentation, seed, chances)
    if isinstance(backbone := getattr(network, "backbone", None), nn.Module):
        calibrate_batch_norm(backbone.train(), crops.draw(CALIBRATION_CROPS)[0].float())
    warm_up_loss = L2Loss()

    def step(progress: float) -> dict[str, Tensor]:
        batch, crop_dots = crops.draw(recipe.schedule.batch)
        density = forward(network, batch.to(fast_dtype(device)))
        if not torch.is_grad_enabled():  # only the batch norms' statistics are being measured
            return {}
        cells_per_input = density.shape[3] / batch.shape[3]
        points = [torch.from_numpy(one[:, 0] * cells_per_input) for one in crop_dots]
        loss = (warm_up_loss if progress < recipe.l2_warm_up else recipe.loss)(density, points)
        true = to_device(np.array([len(one) for one in points], np.float32), device)
        return {"loss": loss, "crop_error": (density.detach().sum((1, 2, 3)) - true).abs().mean()}

    return network, train(network, step, recipe.schedule, seconds)


@torch.no_grad()
def predict_density(network: nn.Module, inputs: Tensor) -> Tensor:
    """Objects per cell [h,w], for one preprocessed image [h,w,C]. Its sum is the count."""
    return forward(network, inputs[None].permute(0, 3, 1, 2).to(fast_dtype(inputs.device)))[0, 0]
