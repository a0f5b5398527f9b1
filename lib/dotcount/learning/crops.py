"""Training crops, cut, warped and recoloured a batch at a time on the device that holds the images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.learning.devices import to_device


@dataclass(frozen=True)
class Augmentation:
    zoom: float = 0.0  # crops are resized by up to exp(±zoom)
    stretch: float = 0.0  # and their aspect changed by up to exp(±stretch)
    rotate: bool = False  # by any angle
    flip: bool = True  # left to right
    gain: float = 0.0  # contrast changes by up to exp(±gain), and brightness by up to ±gain
    tone: float = 0.0  # what is lighter than neutral gains up to this share more than what is darker, or less
    tint: float = 0.0  # the size of a random mixing of the colour channels
    focus: float = 0.0  # the share of crops that are placed on an object,
    focus_spread: float = 0.4  # and how far off it, in crop sides
    fixed_patches: bool = False  # CSRNet's way: nine places per image, chosen once


def chances_by_count(dots: Sequence[np.ndarray], power: float) -> np.ndarray:
    """Weights for `Crops`: each image's count to this power. An empty image matters as much as an average one."""
    counts = np.array([len(points) for points in dots])
    return (np.where(counts, counts, counts.mean()) + 1.0) ** power


class PixelTable:
    """Images [H,W,C] of any sizes as one table, so that one gather cuts a whole batch. Its last row is the padding."""

    def __init__(self, images: Sequence[Tensor]) -> None:
        channels = images[0].shape[2]
        self.pixels = torch.cat([*(image.reshape(-1, channels) for image in images), images[0].new_zeros(1, channels)])
        self.sizes = np.array([(image.shape[1], image.shape[0]) for image in images])
        self.first_rows = np.cumsum(self.sizes.prod(1)) - self.sizes.prod(1)

    def __getitem__(self, index: int) -> Tensor:
        (width, height), first = self.sizes[index].tolist(), self.first_rows[index]
        return self.pixels[first : first + width * height].view(height, width, -1)

    def windows(self, chosen: np.ndarray, centres: np.ndarray, radius: int, mirrored: np.ndarray) -> Tensor:
        """From each chosen image, the square [B,C,2 radius,2 radius] round a centre."""
        x, y = centres.T[..., None] + np.arange(-radius, radius)
        x = np.where(mirrored[:, None], x[:, ::-1], x)
        width, height = self.sizes[chosen].T[..., None]
        padding = len(self.pixels) - 1
        rows = np.where((y >= 0) & (y < height), self.first_rows[chosen, None] + y * width, padding)
        columns = np.where((x >= 0) & (x < width), x, padding)
        starts, offsets = to_device(np.stack([rows, columns]), self.pixels.device)
        index = (starts[:, :, None] + offsets[:, None]).clamp_(max=padding)
        return F.embedding(index, self.pixels).permute(0, 3, 1, 2)


class Crops:
    """Draws square crops from normalised images [H,W,C], in which 0 is neutral and also pads them.

    `shapes` holds [K,P,2] per image: each object's dot, then any vertices that should move with it. An object is kept
    when its dot lies in the crop or within `margin` of it.
    """

    def __init__(
        self,
        images: Sequence[Tensor] | PixelTable,
        shapes: Sequence[np.ndarray],
        side: int,
        augmentation: Augmentation,
        seed: int,
        weights: np.ndarray | None = None,
        margin: float = 0.0,
    ) -> None:
        self.shapes, self.side, self.augmentation, self.margin = shapes, side, augmentation, margin
        self.random = np.random.default_rng(seed)
        self.images = images if isinstance(images, PixelTable) else PixelTable(images)
        self.sizes = self.images.sizes
        self.order = np.argsort([len(dots) for dots in shapes] / self.sizes.prod(1), kind="stable")
        shares = np.cumsum(np.ones(len(shapes)) if weights is None else weights[self.order])
        self.shares = shares / shares[-1]
        corners = np.broadcast_to([(0, 0), (0, 1), (1, 0), (1, 1)], (len(shapes), 4, 2))
        self.patches = np.concatenate([corners, self.random.random((len(shapes), 5, 2))], 1)

    def draw(self, batch: int) -> tuple[Tensor, list[np.ndarray]]:
        """Crops [B,C,side,side], and the shapes in each, in its own pixels."""
        # Each batch spans sparse to dense images evenly. Batch norm would turn a lopsided mix into a count error.
        chosen = self.order[np.searchsorted(self.shares, (np.arange(batch) + self.random.random(batch)) / batch)]
        warps = self._warps(batch)
        reach = np.abs(warps).sum(2) * self.side / 2  # half of each crop's extent in its image
        centres = self._centres(chosen, reach)
        if self.augmentation.zoom or self.augmentation.stretch or self.augmentation.rotate:
            radius = int(reach.max()) + 2
            windows = self.images.windows(chosen, centres, radius, mirrored=np.zeros(batch, bool)).float()
            cells = (torch.arange(self.side, device=windows.device) + 0.5 - self.side / 2) / radius
            offsets = torch.cartesian_prod(cells, cells).flip(1)
            grid = (offsets @ self._tensor(warps).mT).view(batch, self.side, self.side, 2)
            crops = F.grid_sample(windows, grid, align_corners=False)
        else:
            crops = self.images.windows(chosen, centres, self.side // 2, mirrored=warps[:, 0, 0] < 0)
        shapes = self._moved_shapes(chosen, centres, warps)
        return self._recolour(crops).contiguous(memory_format=torch.channels_last), shapes

    def _warps(self, batch: int) -> np.ndarray:
        """[B,2,2] matrices from an offset in the crop to an offset in the image."""
        zoom, stretch, turn, mirror = self.random.uniform(-1, 1, (4, batch))
        angle = np.pi * turn if self.augmentation.rotate else np.zeros(batch)
        rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1).reshape(batch, 2, 2)
        scales = np.exp(
            self.augmentation.zoom * zoom[:, None] + self.augmentation.stretch * stretch[:, None] * (0.5, -0.5)
        )
        scales[:, 0] *= np.where((mirror < 0) & self.augmentation.flip, -1, 1)
        return rotation * scales[:, None]

    def _centres(self, chosen: np.ndarray, reach: np.ndarray) -> np.ndarray:
        sizes, batch = self.sizes[chosen], len(chosen)
        if self.augmentation.fixed_patches:
            centres = reach + self.patches[chosen, self.random.integers(9, size=batch)] * (sizes - 2 * reach)
        else:
            centres = self.random.random((batch, 2)) * sizes
        for n in np.flatnonzero(self.random.random(batch) < self.augmentation.focus):
            if len(dots := self.shapes[chosen[n]][:, 0]):
                spread = self.augmentation.focus_spread * self.side
                centres[n] = self.random.choice(dots) + self.random.uniform(-1, 1, 2) * spread
        # Clipping, rather than drawing from the middle alone, shows the borders about as often as the rest.
        inset = np.minimum(reach * (0.6 if self.augmentation.rotate else 1), sizes / 2)
        return np.clip(centres, inset, sizes - inset).round().astype(int)

    def _moved_shapes(self, chosen: np.ndarray, centres: np.ndarray, warps: np.ndarray) -> list[np.ndarray]:
        """The shapes that each crop holds, in its own pixels."""
        shapes = np.concatenate([self.shapes[image] for image in chosen])
        crop = np.repeat(np.arange(len(chosen)), [len(self.shapes[image]) for image in chosen])
        to_crop = np.linalg.inv(warps).mT

        def moved(points: np.ndarray, crop: np.ndarray) -> np.ndarray:
            offsets, matrices = points - centres.take(crop, 0)[:, None], to_crop.take(crop, 0)[:, None]
            return offsets[..., :1] * matrices[:, :, 0] + offsets[..., 1:] * matrices[:, :, 1]

        dots = np.abs(moved(shapes[:, :1], crop)[:, 0])
        inside = np.maximum(dots[:, 0], dots[:, 1]) <= self.side / 2 + self.margin
        kept = (moved(shapes[inside], crop[inside]) + self.side / 2).astype(np.float32)
        return np.split(kept, np.searchsorted(crop[inside], np.arange(1, len(chosen))))

    def _recolour(self, crops: Tensor) -> Tensor:
        if not (self.augmentation.gain or self.augmentation.tone or self.augmentation.tint):
            return crops
        batch = len(crops)
        if self.augmentation.tone:
            crops = crops.addcmul(
                crops.abs(), self._tensor(self.random.uniform(-1, 1, (batch, 1, 1, 1)) * self.augmentation.tone)
            )
        gain, shift = self.random.uniform(-self.augmentation.gain, self.augmentation.gain, (2, batch, 1, 1))
        mixing = np.exp(gain) * (np.eye(3) + self.augmentation.tint * self.random.normal(size=(batch, 3, 3)))
        return torch.baddbmm(self._tensor(shift), self._tensor(mixing), crops.float().flatten(2)).view(crops.shape)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return to_device(values.astype(np.float32), self.images.pixels.device)
