"""Where an object's rim may lie: along rays from its dot, how much each radius looks like an edge."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from dotcount.data.sample import Sample
from dotcount.learning.familiarity import OPPONENT

RAYS = 32
ANGLES = torch.arange(RAYS) * (2 * torch.pi / RAYS)
DIRECTIONS = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
RADII = (torch.arange(48) + 0.5) / 32  # in units of the object's expected size


def rim_scores(sample: Sample, sizes: Tensor, every: int = 1) -> Tensor:
    """[K,RAYS,R]: about 1 at a clean edge, and well below 0 past a neighbouring dot.

    `every` thins the dots out, and `sizes` [K] are those expected of the objects that are left.
    """
    if not len(sample.points):
        return torch.zeros(0, RAYS, len(RADII))
    dots = torch.tensor(sample.points, dtype=torch.float32)
    others = KDTree(sample.points).query(sample.points[::every], np.arange(2, 8))[1]
    neighbours = torch.cat([dots, torch.full((1, 2), 1e7)])[others]  # the tree points past the end when it runs out
    neighbours = (neighbours - dots[::every, None]) / sizes[:, None, None]
    toward = (neighbours @ DIRECTIONS.T).clamp(min=1e-6)
    halfway = (neighbours.square().sum(2, keepdim=True).clamp(min=0.04) / (2 * toward)).amin(1)[..., None]
    colours = rays(sample, dots[::every], RADII * sizes[:, None])
    edges = torch.cat([_edge_scores(part) for part in colours.split(256, 1)])
    edges = torch.where((RADII - halfway).abs() < 1 / 32, edges.clamp(min=0.1), edges)  # touching objects show none
    return edges - 2 * (1.5 * halfway < RADII)


def rays(sample: Sample, centres: Tensor, radii_px: Tensor) -> Tensor:
    """Colours [3,K,RAYS,R] along rays from each centre, at the radii [R] or at its own [K,R]."""
    image = torch.from_numpy(sample.levels.unit(sample.image)).permute(2, 0, 1)[None]
    positions = centres[:, None, None] + DIRECTIONS[:, None] * radii_px[..., None, :, None]
    grid = positions * (2 / torch.tensor(sample.size)) - 1
    colours = F.grid_sample(image, grid.flatten(1, 2)[None], padding_mode="border", align_corners=False)
    return (OPPONENT @ colours.reshape(3, -1)).view(3, *positions.shape[:3])


def smoothing(length: int, sigma: float) -> Tensor:
    """The matrix that blurs a row."""
    steps = torch.arange(length)
    return F.threshold(torch.softmax(-((steps - steps[:, None]) ** 2) / (2 * sigma**2), 0), 1e-6, 0)


def _edge_scores(colours: Tensor) -> Tensor:
    colours = colours @ smoothing(len(RADII), 0.6)
    background = colours[:, :, ::2, 19::3].flatten(2).median(2).values  # past 0.6 S
    colours = colours - background[..., None, None]
    middle = colours[..., :4].mean((2, 3), keepdim=True)
    slope = torch.gradient(colours, dim=3)[0]
    fading = -(slope * middle).sum(0) / (middle.square().sum(0).sqrt() + 1e-6)  # the object's own colour drops
    changing = slope.square().sum(0).sqrt()
    arriving = -torch.gradient(colours.square().sum(0).sqrt(), dim=2)[0]  # the colour nears the background's
    score = fading + 1.5 * changing + 0.5 * arriving
    score = score.sign() * score.abs() ** 0.6
    score = score / score.amax(2, keepdim=True).mean(1, keepdim=True).clamp(min=1e-6)
    # Detail that is enclosed earns a little, so that a car's outline does not stop at its roof.
    detail = (changing / changing.mean((1, 2), keepdim=True).clamp(min=1e-6) - 1).clamp(max=1)
    return score + 0.015 * detail.cumsum(2)
