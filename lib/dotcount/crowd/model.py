"""The crowd counter: how large its tokens are, what it trains on, and counting with it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from dotcount.crowd.features import TokenDesign, TokenFeatures
from dotcount.crowd.network import CELLS_PER_TOKEN, CountLoss, Decoder
from dotcount.data.metrics import spacing
from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.learning.crops import Augmentation, Crops, chances_by_count
from dotcount.learning.density_model import found_in_density, in_time, steps_for
from dotcount.learning.devices import fast_dtype, forward
from dotcount.learning.model import Found, Model
from dotcount.learning.settings import from_plain
from dotcount.learning.training import Curve, Schedule, Scheduled, train

MIRRORED_ZOOM = 0.75
BLANK_SHARE = 0.02  # of the crops
TOKEN_RANGE_PX = (8, 64)
COMPONENT_IMAGES = 16  # the principal components are found on about this many
COMPONENT_SHARE = 0.2  # of limited time, the most that may go on finding them
HALO_TOKENS = 6  # the context round a tile
TILE_TOKENS, LARGEST_TILE_PX = 180, 4096


@dataclass(frozen=True)
class CrowdRecipe(Scheduled):
    features: TokenDesign = TokenDesign()
    token_in_spacings: float = 0.85  # a token's side, as a share of the median distance from a dot to the next
    width: int = 64
    mirrored: bool = True  # each image is also learnt mirrored and smaller
    crop_tokens: int = 24
    crowd_sampling: float = 0.3  # an image is drawn in proportion to its count to this power
    schedule: Schedule = Schedule(
        steps=2000, batch=8, learning_rate=4e-3, weight_decay=0.5, settling=0.05, fixed_statistics=0.3
    )

    def token_px(self, samples: Sequence[Sample]) -> int:
        """About one token for each object where the crowd is of its usual density. Time goes with their number."""
        distances = np.concatenate([spacing(sample.points) for sample in samples])
        return round(np.clip(self.token_in_spacings * np.median(distances), *TOKEN_RANGE_PX))


class Example(NamedTuple):
    features: Tensor  # [h,w,C]
    dots: np.ndarray  # [K,2], in tokens


class CrowdModel(Model):
    method = "crowd"

    def __init__(self, recipe: CrowdRecipe, token_px: int, device: torch.device, pretrained: bool = True) -> None:
        self.recipe, self.token_px, self.device = recipe, token_px, device
        self.cell, self.align = token_px / CELLS_PER_TOKEN, token_px
        self.halo, self.tile = HALO_TOKENS * token_px, min(TILE_TOKENS, LARGEST_TILE_PX // token_px) * token_px
        self.features = TokenFeatures(recipe.features, device, pretrained)
        self.examples: WeakKeyDictionary[Sample, list[Example]] = WeakKeyDictionary()  # for the next training
        self.forget()

    @classmethod
    def untrained(
        cls, samples: Sequence[Sample], recipe: CrowdRecipe, device: torch.device, seconds: float = math.inf
    ) -> Self:
        """With its token size and features fitted to the samples."""
        model = cls(recipe, recipe.token_px(samples), device)
        chosen = in_time(samples[:: math.ceil(len(samples) / COMPONENT_IMAGES)], COMPONENT_SHARE * seconds)
        model.features.find_components((sample.levels.unit(sample.image) for sample in chosen), model.token_px)
        return model

    def forget(self) -> None:
        """Start again with a new decoder."""
        self.decoder = Decoder(self.features.channels, self.recipe.width).eval()
        self.decoder.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def learn(
        self,
        samples: Sequence[Sample],
        schedule: Schedule,
        seed: int,
        seconds: float = math.inf,
        loss: Callable[[Tensor, Sequence[Tensor]], Tensor] = CountLoss(),  # noqa: B008
    ) -> Curve:
        """Train on from the present weights. In limited time, only the samples that could be read by then are used."""
        deadline, side = time.perf_counter() + seconds, self.recipe.crop_tokens
        shuffled = [samples[n] for n in np.random.default_rng(seed).permutation(len(samples))]
        for sample in in_time([sample for sample in shuffled if sample not in self.examples], seconds):
            self.examples[sample] = self._examples_of(sample)
        views = slice(2 if self.recipe.mirrored else 1)
        examples = [example for sample in samples for example in self.examples.get(sample, [])[views]]
        chances = chances_by_count([example.dots for example in examples], self.recipe.crowd_sampling)
        blanks = self._blanks(shuffled[0], seed)
        chances = np.append(chances, [BLANK_SHARE * chances.sum() / len(blanks)] * len(blanks))
        maps, dots = zip(*examples, *blanks)
        crops = Crops(maps, [points[:, None] for points in dots], side, Augmentation(flip=False), seed, chances)

        def step(progress: float) -> dict[str, Tensor]:
            batch, crop_dots = crops.draw(schedule.batch)
            density = forward(self.decoder, batch.to(fast_dtype(self.device)))
            return {"loss": loss(density, [torch.from_numpy(points[:, 0] * CELLS_PER_TOKEN) for points in crop_dots])}

        steps = steps_for(schedule, pixels=crops.sizes.prod(1).sum(), crop_side=side)
        return train(self.decoder, step, replace(schedule, steps=steps), deadline - time.perf_counter())

    def _examples_of(self, sample: Sample) -> list[Example]:
        """Features cannot be mirrored or resized as an image can, so the backbone runs once for each view."""
        image = sample.levels.unit(sample.image)
        smaller_px, mirrored_dots = round(self.token_px / MIRRORED_ZOOM), (sample.size[0], 0) + sample.points * (-1, 1)
        return [
            Example(self.features(image, self.token_px), sample.points / self.token_px),
            Example(self.features(image[:, ::-1], smaller_px), mirrored_dots / smaller_px),
        ]

    def _blanks(self, sample: Sample, seed: int) -> list[Example]:
        """Plain images, in a sample's usual colour and in black, grey and white. Few labelled images are empty."""
        random, side = np.random.default_rng(seed), self.recipe.crop_tokens * self.token_px
        usual, blanks = sample.levels.unit(sample.levels.median), []
        for colour, noise in ((usual, 0), (usual, 0.01), (usual, 0.03), (0.02, 0.01), (0.5, 0.02), (1, 0)):
            image = (np.ones(3) * colour + random.normal(0, noise, (side, side, 1))).clip(0, 1).astype(np.float32)
            blanks.append(Example(self.features(image, self.token_px), np.zeros((0, 2))))
        return blanks

    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        return self.find_from(self.features(levels.unit(pixels), self.token_px), pixels.shape[1::-1])

    @torch.no_grad()
    def find_from(self, features: Tensor, size: Sequence[int] | np.ndarray) -> Found:
        """From the features [h,w,C] of an image of this width and height."""
        density = forward(self.decoder, features[None].permute(0, 3, 1, 2).to(fast_dtype(self.device)))[0, 0]
        return found_in_density(density, self.cell, size)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        weights = self._parts().state_dict()
        weights |= {name: value.bfloat16() for name, value in weights.items() if name.startswith("features.backbone")}
        return {"recipe": asdict(self.recipe), "token_px": self.token_px}, weights

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        model = cls(from_plain(CrowdRecipe, settings["recipe"]), settings["token_px"], device, pretrained=False)
        model._parts().load_state_dict(weights)
        return model

    def _parts(self) -> nn.Module:
        return nn.ModuleDict({"features": self.features, "decoder": self.decoder})
