"""Outlines from dots, and the objects' size from those.

Round each dot, some thousands of ellipses are weighed by the edges under them and by how common their shape is among
all the dots. A clear object gets its own ellipse and a faint one the typical shape. Dynamic programming then bends
that ellipse onto the edges nearby. Objects vary in size, so all this is done again at the size first found for each.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.data.sample import Sample, mean_size
from dotcount.detector.rims import DIRECTIONS, RADII, RAYS, rays, rim_scores, smoothing

EVIDENCE = 60  # the log-odds that an outline gains by following a clean edge all the way round
HOLD, STIFFNESS = 1.5, 0.4  # costs of (Δ ln r)², against the ellipse and between neighbouring rays
SEARCH_SIZE = 1.2  # times the expected size, since too small a search stops at edges inside an object
OWN_SHARE, IMAGE_SHARE = 0.5, 0.4  # of an object's expected log size; the rest is the typical object's
IMAGE_DOUBT = 3  # an image's mean size counts as if it also held this many typical objects


class Ellipses(NamedTuple):
    log_radii: Tensor  # [E,RAYS], as seen from the dot
    rims: Tensor  # [E,RAYS*R], weights that average the rim scores along each
    kinds: Tensor  # [E], the same for all of one size and aspect
    log_prior: Tensor  # [E]


def fit_outlines(samples: Sequence[Sample], size: float, every: int = 1) -> list[np.ndarray]:
    """Per image [K, 1 + RAYS, 2]: each outline's centroid, then its vertices. `every` thins the dots out."""
    typical = [torch.full((len(sample.points[::every]),), SEARCH_SIZE * size) for sample in samples]
    expected = []
    for boxes in map(outline_boxes, _outlines_near(samples, typical, every)):
        log_sizes = np.log(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).clip(min=2) / size)
        factors = np.exp(OWN_SHARE * log_sizes + IMAGE_SHARE * log_sizes.sum() / (len(log_sizes) + IMAGE_DOUBT))
        expected.append(torch.tensor(SEARCH_SIZE * size * factors, dtype=torch.float32))
    return _outlines_near(samples, expected, every)


def _outlines_near(samples: Sequence[Sample], sizes: list[Tensor], every: int) -> list[np.ndarray]:
    """Outlines of about these sizes, which are [K] for each image."""
    scores = torch.cat([rim_scores(sample, dot_sizes, every) for sample, dot_sizes in zip(samples, sizes)])
    guesses = _likely_log_radii(scores)
    parts = zip(scores.split(256), guesses.split(256))
    radii = torch.cat([_best_loop(part - HOLD * (RADII.log() - guess[..., None]) ** 2) for part, guess in parts])
    # The rays of a long object graze its sides and miss its tips, which leaves it too small.
    widths = (guesses.exp() + guesses.exp().roll(RAYS // 2, 1)).log()
    radii = radii + 0.06 * (widths.amax(1, keepdim=True) - widths.amin(1, keepdim=True) - 0.3).clamp(min=0)
    centroids = 2 / 3 * (radii**3 @ DIRECTIONS) / radii.square().sum(1, keepdim=True)
    offsets = torch.cat(sizes)[:, None, None] * torch.cat([centroids[:, None], radii[..., None] * DIRECTIONS], 1)
    per_image = offsets.split(list(map(len, sizes)))
    return [np.clip(s.points[::every, None] + o.numpy(), 0, s.size) for s, o in zip(samples, per_image)]


def outline_boxes(outlines: np.ndarray) -> np.ndarray:
    return np.hstack([outlines[:, 1:].min(1), outlines[:, 1:].max(1)])


def estimate_size(samples: Sequence[Sample], dots: int = 400) -> float:
    """The object size S in pixels: first where the colour round a dot changes fastest, then from fitted outlines."""
    labelled = [sample for sample in samples if len(sample.points)]
    labelled = labelled[:: math.ceil(len(labelled) / 24)]
    every = math.ceil(sum(len(sample.points) for sample in labelled) / dots)
    radii = torch.logspace(0, 2.1, 64)
    rings = [rays(s, torch.tensor(s.points[::every], dtype=torch.float32), radii).mean(2) for s in labelled]
    change = torch.gradient(torch.cat(rings, 1), dim=2)[0].square().sum(0).sqrt().mean(0) @ smoothing(64, 1.5)
    # The first strong peak is the object's rim; a later one may be the rim of a cluster, or of the dish.
    peaks = (change >= 0.7 * change.max()) & (change >= F.pad(change[1:], (0, 1)))
    size = 2 * float(radii[peaks][0])
    for _ in range(2):
        size = max(mean_size(outline_boxes(np.concatenate(fit_outlines(labelled, size, every)))), 3.0)
    return size


@cache
def _ellipses() -> Ellipses:
    """13 sizes, 5 aspects, up to 12 angles, and 9 places for the centre, since a click is rarely exact."""
    sizes, aspects = torch.logspace(-0.8, 0, 13), torch.tensor([1.0, 1.3, 1.7, 2.2, 2.9])
    shifts = torch.cat([torch.zeros(1, 2), 0.08 * DIRECTIONS[::8], 0.15 * DIRECTIONS[4::8]])
    size, aspect, turn, shift = torch.cartesian_prod(*(torch.arange(n) for n in (13, 5, 12, 9))).T
    angle = turn * torch.pi / 12
    axes = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    to_circle = axes / (sizes[size, None] * aspects[aspect, None] ** torch.tensor([0.5, -0.5]))[..., None]
    ray, centre = to_circle @ DIRECTIONS.T, to_circle @ shifts[shift, :, None]
    a, b, c = ray.square().sum(1), (ray * centre).sum(1), centre.square().sum(1)
    keep = (c[:, 0] < 0.5) & (turn % torch.tensor([12, 2, 1, 1, 1])[aspect] == 0)  # round ones need fewer angles
    radii = ((b + (b**2 - a * (c - 1)).sqrt()) / a)[keep].clamp(max=RADII[-1])  # where |r * ray - centre| = 1
    rims = torch.softmax(-(((RADII - radii[..., None]) / (0.02 + 0.02 * radii[..., None])) ** 2) / 2, 2)
    kinds = (5 * size + aspect)[keep]
    central = (-((shifts[shift[keep]].norm(dim=1) / 0.06) ** 2) / 2).exp()
    log_prior = (central / kinds.bincount(central)[kinds]).log() - 18 * (sizes[size[keep]] / 0.47).log() ** 2
    return Ellipses(radii.log(), F.threshold(rims, 1e-4, 0).flatten(1) / RAYS, kinds, log_prior)


def _likely_log_radii(scores: Tensor) -> Tensor:
    """The posterior mean [K,RAYS] over ellipses, after three EM steps that learn how common each kind is."""
    ellipses = _ellipses()

    def log_odds(part: Tensor) -> Tensor:
        return F.linear(EVIDENCE * part.flatten(1), ellipses.rims, ellipses.log_prior)

    def posterior(odds: Tensor) -> Tensor:
        return (odds - odds.amax(1, keepdim=True)).clamp(min=-30).softmax(1)

    sampled_odds, learnt = log_odds(scores[:: 1 + len(scores) // 500]), torch.zeros(1)
    for _ in range(3):
        shares = ellipses.kinds.bincount(posterior(sampled_odds + learnt).mean(0))
        learnt = (shares + 0.05 / len(shares)).log()[ellipses.kinds]
    return torch.cat([posterior(log_odds(part) + learnt) @ ellipses.log_radii for part in scores.split(1024)])


def _best_loop(scores: Tensor) -> Tensor:
    """One radius per ray [K,RAYS], by dynamic programming. A run-up on either side lets the two ends meet."""
    bend, run_up = STIFFNESS * (RADII.log() - RADII.log()[:, None]) ** 2, 6
    totals = [scores[:, -run_up]]
    for ray in range(1 - run_up, RAYS + run_up):
        totals.append((totals[-1][:, None] - bend).amax(2) + scores[:, ray % RAYS])
    path = [totals.pop().argmax(1)]
    for total in reversed(totals):
        path.append((total - bend[path[-1]]).argmax(1))
    return RADII[torch.stack(path[::-1], 1)[:, run_up : run_up + RAYS]]
