"""Counting by density: ADSCNet, its baselines, and our variations of it, all as settings of one recipe."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from dotcount.adscnet.count_losses import block_l1, block_poisson
from dotcount.adscnet.networks import Architecture, DensityNetwork
from dotcount.adscnet.self_correction import SelfCorrectionLoss
from dotcount.data.sample import Sample
from dotcount.files import replacing
from dotcount.formats.levels import Levels
from dotcount.learning.backbones import IMAGENET_MEAN, IMAGENET_STD, calibrate_batch_norm
from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.density import density_peaks, density_target
from dotcount.learning.devices import fast_dtype, forward, mixed_precision
from dotcount.learning.model import Found, Model, from_plain
from dotcount.learning.training import Curve, Schedule, train


@dataclass(frozen=True)
class CrowdRecipe:
    """The defaults are ADSCNet at the paper's size, for a GPU."""

    network: Architecture = Architecture()
    schedule: Schedule = Schedule(steps=1500, batch=32, learning_rate=3e-4)
    augmentation: Augmentation = Augmentation(zoom=0.35, gain=0.2, tint=0.03)
    crop_px: int = 256
    em_iterations: int = 2  # 0 trains with L2 throughout
    l2_warm_up: float = 0.07  # share of the steps
    # The rest are not in the paper, and off by default.
    balance: float = 0.0  # see SelfCorrectionLoss
    block_l1: float = 0.0  # weights of the losses in `count_losses`
    block_poisson: float = 0.0
    crowded_first: float = 0.0  # an image is drawn in proportion to its count to this power
    least_side: int = 0  # an image whose longer side is below this is enlarged toward it, twofold at most
    faint_floor: float = 0.0  # density is dropped where 7 x 7 cells hold fewer objects than this
    mirror_average: bool = False  # predict on the decoder's input and on its mirror image


class CrowdModel(Model):
    method = "adscnet"

    def __init__(self, recipe: CrowdRecipe, device: torch.device, pretrained: bool = True) -> None:
        self.recipe, self.device = recipe, device
        self.cell = self.align = recipe.network.stride
        self.halo, self.tile = 256, 1280
        self.cache: Path | None = None  # where to keep a frozen backbone's features between runs
        self.network = DensityNetwork(recipe.network, pretrained).eval()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def zoom(self, levels: Levels) -> float:
        return min(max(self.recipe.least_side / levels.longest_side, 1), 2)

    def normalised(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        """[1,3,H,W] as the backbone expects it, padded to whole cells. Resizing to them would cost accuracy."""
        image = torch.from_numpy(levels.unit(pixels)).to(self.device)
        image = (image - image.new_tensor(IMAGENET_MEAN)) / image.new_tensor(IMAGENET_STD)
        image = image[None].permute(0, 3, 1, 2)
        if self.zoom(levels) > 1:
            image = F.interpolate(image, scale_factor=self.zoom(levels), mode="bicubic")
        image = F.pad(image, (0, -image.shape[3] % self.align, 0, -image.shape[2] % self.align))
        return image.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def features(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        """What the decoder is given, [h,w,C]."""
        features = self._backbone_output(pixels, levels)
        return features.sqrt() if self.recipe.network.root and self.recipe.network.frozen else features

    def _backbone_output(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        path = None
        if self.cache and self.recipe.network.frozen:
            height, width = (int(side * self.zoom(levels)) for side in pixels.shape[:2])
            name = f"{height}x{width}-{hashlib.sha1(pixels.tobytes()).hexdigest()}.safetensors"
            path = self.cache / self.recipe.network.backbone / name
            if path.exists():
                return load_file(path)["features"].to(self.device)
        with mixed_precision(self.device):
            features = self.network.backbone(self.normalised(pixels, levels))[0][0].permute(1, 2, 0)
        features = features.bfloat16().contiguous() if self.recipe.network.frozen else features  # half the memory
        if path:
            with replacing(path) as scratch:
                save_file({"features": features}, scratch)
        return features

    def decoder_input(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        return self.features(pixels, levels)[None].permute(0, 3, 1, 2).to(fast_dtype(self.device))

    @torch.no_grad()
    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        features = self.decoder_input(pixels, levels)
        density = forward(self.network.decoder, features)
        if self.recipe.mirror_average:
            density = (density + forward(self.network.decoder, features.flip(3)).flip(3)) / 2
        if self.recipe.faint_floor:
            density = density * (F.avg_pool2d(density, 7, 1, 3, divisor_override=1) >= self.recipe.faint_floor)
        density, zoom = density[0].cpu(), self.zoom(levels)
        points, masses = density_peaks(density[0])
        if zoom > 1:  # back onto the image's own cells, with the same sum
            shrunk = F.adaptive_avg_pool2d(
                density, (-(-pixels.shape[0] // self.align), -(-pixels.shape[1] // self.align))
            )
            density = shrunk * density.sum() / shrunk.sum().clamp(min=1e-9)
        points = np.minimum(points.numpy() * self.cell / zoom, pixels.shape[1::-1])
        return Found(points, masses.numpy(), None, density[0].numpy(), None)

    def fit(self, samples: Sequence[Sample], seed: int, seconds: float = math.inf) -> Curve:
        deadline = time.perf_counter() + seconds
        recipe, frozen = self.recipe, self.recipe.network.frozen
        crops = self._crops(samples, seed, deadline - seconds / 3 if seconds < math.inf else math.inf)
        network = self.network.decoder if frozen else self.network
        if not frozen:
            calibrate_batch_norm(self.network.backbone.train(), crops.draw(16)[0].float())
        self_correction = SelfCorrectionLoss(max(recipe.em_iterations, 1), balance=recipe.balance)

        def step(progress: float) -> dict[str, Tensor]:
            inputs, shapes = crops.draw(recipe.schedule.batch)
            points = [torch.from_numpy(dots[:, 0] / (1 if frozen else self.cell)) for dots in shapes]
            density = forward(network, inputs.to(fast_dtype(self.device)))
            target = density_target(points, density.shape[2:], device=self.device)
            if recipe.em_iterations and progress >= recipe.l2_warm_up:
                loss = self_correction(density, points)
            else:
                loss = (density - target).square().sum() / len(density)  # eq. 8
            for weight, term in ((recipe.block_l1, block_l1), (recipe.block_poisson, block_poisson)):
                if weight:
                    loss = loss + weight * term(density, target, 4)
            return {"loss": loss, "crop_error": (density - target).sum((1, 2, 3)).abs().mean()}

        return train(network, step, recipe.schedule, deadline - time.perf_counter())

    def _crops(self, samples: Sequence[Sample], seed: int, deadline: float) -> Crops:
        """Crops of the images or, behind a frozen backbone, of as many images' features as time allows."""
        frozen, images = self.recipe.network.frozen, []
        for sample in tqdm(samples, "reading features", leave=False, delay=2):
            if frozen:
                images.append(self.features(sample.image, sample.levels))
            else:
                images.append(self.normalised(sample.image, sample.levels)[0].permute(1, 2, 0).half())
            if time.perf_counter() > deadline:
                break
        unit = self.recipe.network.stride if frozen else 1
        dots = [s.points[:, None] * self.zoom(s.levels) / unit for s in samples[: len(images)]]
        counts = np.array([len(points) for points in dots])
        weights = (np.where(counts, counts, counts.mean()) + 1.0) ** self.recipe.crowded_first  # empty ones matter too
        return Crops(images, dots, self.recipe.crop_px // unit, self.recipe.augmentation, seed, weights)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"recipe": asdict(self.recipe)}, self.network.state_dict()

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        model = cls(from_plain(CrowdRecipe, settings["recipe"]), device, pretrained=False)
        model.network.load_state_dict(weights)
        return model
