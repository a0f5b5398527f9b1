"""The gauge: a small network that reads an image's magnification from the detector's features.

The size of the objects is not enough, since it varies from image to image. So the gauge learns from the training
images resized at random, and may use whatever is in them: the texture of the objects, their spacing, the rim of a
dish. Each block of the image gives a reading, and a weight that says how much it has to go by.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.data.sample import Sample
from dotcount.detector.batches import coarsened
from dotcount.learning.devices import to_device
from dotcount.learning.model import ScaleReading
from dotcount.learning.rescaling import LARGEST_INPUT, Rescaling

LOG_RANGE = 1.0  # crops are resized by up to exp(±this), a little beyond the magnifications that are searched
CROP_PX = 128
HIDDEN = 64
STEPS, BATCH, LEARNING_RATE = 400, 32, 5e-3
# In log magnification. A reading is unusual if it lies MARGIN outside the usual ones, and more if objects are few.
MARGIN = 0.05
LEAST_USUAL = 0.12  # either way from 0, however alike the labelled images are
ONE_OBJECT_NOISE = 0.3


class Gauge(nn.Module):
    """Blocks' features [...,N,C] to each block's log magnification and the logarithm of its weight, [...,N] each."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.layers = nn.Sequential(nn.Dropout(0.1), nn.Linear(features, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2))

    def forward(self, blocks: Tensor) -> tuple[Tensor, ...]:
        return self.layers((blocks - self.mean) / self.deviation).unbind(-1)

    def read(self, blocks: Tensor, objects: float) -> ScaleReading:
        values, log_weights = self(blocks)
        mean, log_weight = torch.stack([log_weights.softmax(0) @ values, log_weights.logsumexp(0)]).tolist()
        return ScaleReading(mean, log_weight, objects)

    @torch.no_grad()
    def set_zero(self, log_magnification: float) -> None:
        """From now on, what gave this reading reads 0."""
        self.get_parameter("layers.3.bias")[0] -= log_magnification

    @torch.enable_grad()
    def fit(self, blocks: Tensor, log_zooms: Tensor) -> None:
        """Learn from the blocks [B,N,C] of crops that were resized by exp(`log_zooms`)."""
        self.mean, deviation = blocks.mean((0, 1)), blocks.std((0, 1))
        self.deviation = deviation + 0.1 * deviation.mean() + 1e-6
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=0.3)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        self.train()
        for batch in torch.randint(len(blocks), (STEPS, BATCH), device=blocks.device):
            values, log_weights = self(blocks[batch])
            optimizer.zero_grad()
            F.l1_loss((log_weights.softmax(1) * values).sum(1), log_zooms[batch]).backward()
            optimizer.step()
            decay.step()
        self.eval()


def usual_readings(readings: np.ndarray, objects: np.ndarray) -> tuple[float, float]:
    """The range to expect at the trained size, from the labelled images' centred readings and numbers of objects.

    New images vary more than those that the gauge learnt from, so it is widened by their standard deviation.
    """
    deviation = 1.48 * np.median(np.abs(readings))  # the normal's, unmoved by a few odd images
    slack = deviation - ONE_OBJECT_NOISE / np.sqrt(objects)
    return float(min((readings - slack).min(), -LEAST_USUAL)), float(max((readings + slack).max(), LEAST_USUAL))


def is_unusual(reading: float, objects: float, usual: tuple[float, float]) -> bool:
    if not objects:
        return False
    margin = MARGIN + ONE_OBJECT_NOISE / math.sqrt(objects)
    return not usual[0] - margin <= reading <= usual[1] + margin


def resized_crop(
    samples: Sequence[Sample], rescaling: Rescaling, log_zoom: float, random: np.random.Generator, device: torch.device
) -> Tensor:
    """A random crop [1,3,CROP_PX,CROP_PX] as the detector would see it if the image were magnified."""
    sample = samples[int(random.integers(len(samples)))]
    side = max(round(CROP_PX / rescaling.zoom / math.exp(log_zoom)), 2)
    middle = random.random(2) * sample.size
    if len(sample.points) and random.random() < 0.5:
        middle = random.choice(sample.points) + random.uniform(-0.3, 0.3, 2) * side
    x, y = np.clip(middle - side / 2, 0, np.maximum(sample.size - side, 0)).astype(int)
    pixels = sample.image[y : y + side, x : x + side]
    gain = rescaling.gain(pixels, sample.levels) * math.exp(random.uniform(-0.3, 0.3))
    crop = to_device(((pixels - sample.levels.median) * gain).astype(np.float32), device).permute(2, 0, 1)[None]
    crop = F.pad(crop, (0, side - crop.shape[3], 0, side - crop.shape[2]))
    # A lens enlarges without the blur of resampling, so sharpness and noise must not give the zoom away.
    crop = F.interpolate(crop, (CROP_PX, CROP_PX), mode="bicubic", antialias=bool(random.random() < 0.7))
    if random.random() < 0.6:
        crop = coarsened(crop, random.uniform(0.3, 0.7))
    crop = torch.lerp(crop, F.avg_pool2d(crop, 3, stride=1, padding=1), random.uniform(-0.4, 0.7))
    crop = crop + random.uniform(0, 0.04) * torch.randn_like(crop[:, :1])
    return crop.rot90(int(random.integers(4)), (2, 3)).clamp(-LARGEST_INPUT, LARGEST_INPUT)
