"""Training crops, cut, warped and recoloured a batch at a time on the device that holds the images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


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


class Crops:
    """Draws square crops from normalised images [H,W,C], in which 0 is neutral and also pads them.

    `shapes` holds [K,P,2] per image: each object's dot, then any vertices that should move with it. An object is kept
    when its dot lies in the crop or within `margin` of it.
    """

    def __init__(
        self,
        images: Sequence[Tensor],
        shapes: Sequence[np.ndarray],
        side: int,
        augmentation: Augmentation,
        seed: int,
        weights: np.ndarray | None = None,
        margin: float = 0.0,
    ) -> None:
        self.images, self.shapes, self.side, self.how, self.margin = images, shapes, side, augmentation, margin
        self.random = np.random.default_rng(seed)
        self.sizes = np.array([(image.shape[1], image.shape[0]) for image in images])
        self.order = np.argsort([len(dots) for dots in shapes] / self.sizes.prod(1), kind="stable")
        shares = np.cumsum(np.ones(len(images)) if weights is None else weights[self.order])
        self.shares = shares / shares[-1]
        corners = np.broadcast_to([(0, 0), (0, 1), (1, 0), (1, 1)], (len(images), 4, 2))
        self.patches = np.concatenate([corners, self.random.random((len(images), 5, 2))], 1)

    def draw(self, batch: int) -> tuple[Tensor, list[np.ndarray]]:
        """Crops [B,C,side,side], and the shapes in each, in its own pixels."""
        # Each batch spans sparse to dense images evenly. Batch norm would turn a lopsided mix into a count error.
        chosen = self.order[np.searchsorted(self.shares, (np.arange(batch) + self.random.random(batch)) / batch)]
        warps = self._warps(batch)
        reach = np.abs(warps).sum(2) * self.side / 2  # half of each crop's extent in its image
        centres = self._centres(chosen, reach)
        if self.how.zoom or self.how.stretch or self.how.rotate:
            radius = int(reach.max()) + 2
            windows = self._windows(chosen, centres, radius).float()
            cells = (torch.arange(self.side, device=windows.device) + 0.5 - self.side / 2) / radius
            offsets = torch.cartesian_prod(cells, cells).flip(1)
            grid = (offsets @ self._tensor(warps).mT).view(batch, self.side, self.side, 2)
            crops = F.grid_sample(windows, grid, align_corners=False)
        else:
            crops = self._windows(chosen, centres, self.side // 2, mirrored=warps[:, 0, 0] < 0)
        shapes = [self._move(self.shapes[i], centre, warp) for i, centre, warp in zip(chosen, centres, warps)]
        return self._recolour(crops).contiguous(memory_format=torch.channels_last), shapes

    def _warps(self, batch: int) -> np.ndarray:
        """[B,2,2] matrices from an offset in the crop to an offset in the image."""
        zoom, stretch, turn, mirror = self.random.uniform(-1, 1, (4, batch))
        angle = np.pi * turn * self.how.rotate
        rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1).reshape(batch, 2, 2)
        scales = np.exp(self.how.zoom * zoom[:, None] + self.how.stretch * stretch[:, None] * (0.5, -0.5))
        scales[:, 0] *= np.where((mirror < 0) & self.how.flip, -1, 1)
        return rotation * scales[:, None]

    def _centres(self, chosen: np.ndarray, reach: np.ndarray) -> np.ndarray:
        sizes, batch = self.sizes[chosen], len(chosen)
        if self.how.fixed_patches:
            centres = reach + self.patches[chosen, self.random.integers(9, size=batch)] * (sizes - 2 * reach)
        else:
            centres = self.random.random((batch, 2)) * sizes
        for n in np.flatnonzero(self.random.random(batch) < self.how.focus):
            if len(dots := self.shapes[chosen[n]][:, 0]):
                centres[n] = (
                    self.random.choice(dots) + self.random.uniform(-1, 1, 2) * self.how.focus_spread * self.side
                )
        # Clipping, rather than drawing from the middle alone, shows the borders about as often as the rest.
        inset = np.minimum(reach * (0.6 if self.how.rotate else 1), sizes / 2)
        return np.clip(centres, inset, sizes - inset).round().astype(int)

    def _windows(
        self, chosen: np.ndarray, centres: np.ndarray, radius: int, mirrored: np.ndarray | None = None
    ) -> Tensor:
        windows = self.images[0].new_zeros(len(chosen), 2 * radius, 2 * radius, self.images[0].shape[2])
        for n, (i, (x, y)) in enumerate(zip(chosen.tolist(), (centres - radius).tolist())):
            part = self.images[i][max(y, 0) : y + 2 * radius, max(x, 0) : x + 2 * radius]
            top, left = max(-y, 0), max(-x, 0)
            if mirrored is not None and mirrored[n]:
                part, left = part.flip(1), 2 * radius - left - part.shape[1]
            windows[n, top : top + part.shape[0], left : left + part.shape[1]] = part
        return windows.permute(0, 3, 1, 2)

    def _move(self, shapes: np.ndarray, centre: np.ndarray, warp: np.ndarray) -> np.ndarray:
        back = np.linalg.inv(warp).T
        inside = (np.abs((shapes[:, 0] - centre) @ back) <= self.side / 2 + self.margin).all(1)
        return ((shapes[inside] - centre) @ back + self.side / 2).astype(np.float32)

    def _recolour(self, crops: Tensor) -> Tensor:
        if not (self.how.gain or self.how.tone or self.how.tint):
            return crops
        batch = len(crops)
        if self.how.tone:
            crops = crops.addcmul(
                crops.abs(), self._tensor(self.random.uniform(-1, 1, (batch, 1, 1, 1)) * self.how.tone)
            )
        gain, shift = self.random.uniform(-self.how.gain, self.how.gain, (2, batch, 1, 1))
        mixing = np.exp(gain) * (np.eye(3) + self.how.tint * self.random.normal(size=(batch, 3, 3)))
        return torch.baddbmm(self._tensor(shift), self._tensor(mixing), crops.float().flatten(2)).view(crops.shape)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).float().to(self.images[0].device, non_blocking=True)
