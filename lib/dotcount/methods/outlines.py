"""Outlines from dots: round each dot, the closed curve that best follows an edge. Also the objects' size."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from dotcount.data.levels import unit
from dotcount.data.sample import Sample, mean_size

RAYS = 32
ANGLES = torch.arange(RAYS) * (2 * torch.pi / RAYS)
DIRECTIONS = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
RADII = (torch.arange(48) + 0.5) / 32  # in units of the object size S
OPPONENT = torch.tensor([[0.3, 0.59, 0.11], [0.6, -0.6, 0.0], [0.3, 0.3, -0.6]])  # lightness and two colour axes

P = dict(along=1.0, magnitude=1.5, leaving=0.5, power=0.6, prior=0.3, smooth=0.4, wall=0.1, beyond=0.75, blur=0.6, inner=4, far=19,
  tau=60.0, hold=1.5, soft=0.02, em=3, off=0.06, grow=1.0, pull=1.0, floor=0.05, fence=2.0, inside=0.015, boxy=0.0, rim=0.0)


def fit_outlines(samples: Sequence[Sample], size: float, every: int = 1) -> list[np.ndarray]:
    """Per image [K, 1 + RAYS, 2]: each dot's corrected centre, then its outline. `every` thins the dots out."""
    scores = torch.cat([_rim_scores(sample, size, every) for sample in samples])
    guesses = _likely_ellipses(scores)
    parts = zip(scores.split(256), guesses.split(256))
    radii = torch.cat([_best_loop(part - P["hold"] * (RADII.log() - guess[..., None]) ** 2) for part, guess in parts])
    radii = radii * P["grow"] + P["rim"] / size
    centroid = P["pull"] * 2 / 3 * (radii**3 @ DIRECTIONS) / radii.square().sum(1, keepdim=True)
    offsets = size * torch.cat([centroid[:, None], radii[..., None] * DIRECTIONS], 1)
    per_image = offsets.split([len(sample.points[::every]) for sample in samples])
    return [np.clip(s.points[::every, None] + o.numpy(), 0, s.size) for s, o in zip(samples, per_image)]


def outline_boxes(outlines: np.ndarray) -> np.ndarray:
    return np.hstack([outlines[:, 1:].min(1), outlines[:, 1:].max(1)])


def _rim_scores(sample: Sample, size: float, every: int) -> Tensor:
    """How well each radius of each ray [K,RAYS,R] would do as the rim: at an edge, and short of the next dot."""
    if not len(sample.points):
        return torch.zeros(0, RAYS, len(RADII))
    colours, dots = _colours(sample.image), torch.tensor(sample.points, dtype=torch.float32)
    others = KDTree(sample.points).query(sample.points[::every], np.arange(2, 8))[1]
    neighbours = torch.cat([dots, torch.full((1, 2), 1e7)])[others]  # the tree points past the end when it runs out
    neighbours = (neighbours - dots[::every, None]) / size
    toward = (neighbours @ DIRECTIONS.T).clamp(min=1e-6)
    halfway = (neighbours.square().sum(2, keepdim=True).clamp(min=0.04) / (2 * toward)).amin(1)[..., None]
    edges = torch.cat([_edge_scores(_rays(colours, some, RADII * size)) for some in dots[::every].split(256)])
    edges = torch.where((RADII - halfway).abs() < 1 / 32, edges.clamp(min=P["wall"]), edges)
    return edges - P["fence"] * (RADII > 2 * P["beyond"] * halfway)


@cache
def _ellipses(soft, boxy) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    sizes, aspects = torch.logspace(-0.8, 0, 13), torch.tensor([1.0, 1.3, 1.7, 2.2, 2.9])
    shifts = torch.cat([torch.zeros(1, 2), 0.08 * DIRECTIONS[::8], 0.15 * DIRECTIONS[4::8]])
    s, a, t, o = torch.cartesian_prod(*map(torch.arange, (13, 5, 12, 9))).T
    keep = ((a > 0) | (t == 0)) & ((a > 1) | (t % 2 == 0))
    s, a, t, o = s[keep], a[keep], t[keep], o[keep]
    turn = t * torch.pi / 12
    axes = torch.stack([turn.cos(), turn.sin(), -turn.sin(), turn.cos()], 1).view(-1, 2, 2)
    to_circle = axes / (sizes[s, None] * aspects[a, None] ** torch.tensor([0.5, -0.5]))[..., None]
    ray, centre = to_circle @ DIRECTIONS.T, to_circle @ shifts[o, :, None]
    aa, ab, cc = ray.square().sum(1), (ray * centre).sum(1), centre.square().sum(1)
    keep = cc[:, 0] < 0.5
    radii = ((ab + (ab**2 - aa * (cc - 1)).sqrt()) / aa)[keep].clamp(max=1.48)
    masks = torch.softmax(-(((RADII - radii[..., None]) / (0.02 + soft * radii[..., None])) ** 2) / 2, 2)
    return radii.log(), F.threshold(masks, 1e-4, 0).flatten(1) / RAYS, (5 * s + a)[keep], shifts[o[keep]].norm(dim=1), sizes[s[keep]]


def _likely_ellipses(scores: Tensor) -> Tensor:
    log_radii, masks, kind, shift, size = _ellipses(P["soft"], P["boxy"])
    members = F.one_hot(kind).float()
    base = -((shift / P["off"]) ** 2) / 2
    base = base - (base.exp() @ members).log()[kind]
    start = -P["prior"] * P["tau"] * (size / 0.47).log() ** 2
    some = P["tau"] * scores[:: 1 + len(scores) // 500].flatten(1) @ masks.T + base
    prior = start
    for _ in range(int(P["em"])):
        shares = ((some + prior).softmax(1).mean(0) @ members)
        prior = start + (shares + P["floor"] / len(shares)).log()[kind]
    parts = [F.threshold((P["tau"] * part.flatten(1) @ masks.T + base + prior).softmax(1), 1e-9, 0) for part in scores.split(1024)]
    return torch.cat([part @ log_radii for part in parts])


def _colours(image: np.ndarray) -> Tensor:
    return (OPPONENT @ torch.from_numpy(unit(image)).reshape(-1, 3).T).view(1, 3, *image.shape[:2])


def _rays(colours: Tensor, centres: Tensor, radii_px: Tensor) -> Tensor:
    """Colours [3,K,RAYS,R] along rays from each centre."""
    positions = centres[:, None, None] + DIRECTIONS[:, None] * radii_px[:, None]
    grid = positions * (2 / torch.tensor(colours.shape[:1:-1])) - 1
    rays = F.grid_sample(colours, grid.flatten(1, 2)[None], padding_mode="border", align_corners=False)
    return rays.view(3, *positions.shape[:3])


def _smoothing(length: int, sigma: float) -> Tensor:
    steps = torch.arange(length)
    return F.threshold(torch.softmax(-((steps - steps[:, None]) ** 2) / (2 * sigma**2), 0), 1e-6, 0)


def _edge_scores(rays: Tensor) -> Tensor:
    """How much each sample [K,RAYS,R] looks like the object's rim: about 1 at a clean edge."""
    rays = rays @ _smoothing(len(RADII), P["blur"])
    ground = rays[:, :, ::2, int(P["far"])::3].flatten(2).median(2).values[..., None, None]
    rays = rays - ground
    middle = rays[..., : int(P["inner"])].mean((2, 3), keepdim=True)
    contrast = middle.square().sum(0).sqrt() + 1e-6
    slope = torch.gradient(rays, dim=3)[0]
    along = -(slope * middle).sum(0) / contrast
    magnitude = slope.square().sum(0).sqrt()
    leaving = -torch.gradient(rays.square().sum(0).sqrt(), dim=2)[0]
    score = P["along"] * along + P["magnitude"] * magnitude + P["leaving"] * leaving
    score = score * (RADII + 0.2) ** P["boxy"]
    score = score.sign() * score.abs() ** P["power"]
    top = score.amax(2, keepdim=True).clamp(min=1e-6)
    score = score / top.mean(1, keepdim=True)
    if P["inside"]:
        score = score + P["inside"] * (magnitude / magnitude.mean((1, 2), keepdim=True).clamp(min=1e-6) - 1).clamp(max=1).cumsum(2)
    return score


def _best_loop(scores: Tensor) -> Tensor:
    """One radius per ray [K,RAYS], by dynamic programming. A run-up on either side lets the two ends meet."""
    bend = P["smooth"] * (RADII.log() - RADII.log()[:, None]) ** 2
    run_up = 6
    totals = [scores[:, -run_up]]
    for ray in range(1 - run_up, RAYS + run_up):
        totals.append((totals[-1][:, None] - bend).amax(2) + scores[:, ray % RAYS])
    path = [totals.pop().argmax(1)]
    for total in reversed(totals):
        path.append((total - bend[path[-1]]).argmax(1))
    return RADII[torch.stack(path[::-1], 1)[:, run_up : run_up + RAYS]]


def estimate_size(samples: Sequence[Sample], dots: int = 400) -> float:
    """The object size S in pixels: first where the colour round a dot changes fastest, then from fitted outlines."""
    labelled = [sample for sample in samples if len(sample.points)]
    labelled = labelled[:: -(-len(labelled) // 24)]
    stride = -(-sum(len(sample.points) for sample in labelled) // dots)
    chosen = [np.arange(0, len(sample.points), stride) for sample in labelled]
    radii = torch.logspace(0, 2.1, 64)
    changes = []
    for sample, some in zip(labelled, chosen):
        rings = _rays(_colours(sample.image), torch.tensor(sample.points[some], dtype=torch.float32), radii).mean(2)
        changes.append(torch.gradient(rings, dim=2)[0].square().sum(0).sqrt())
    change = torch.cat(changes).mean(0) @ _smoothing(64, 1.5)
    # The first strong peak is the object's rim; a later one may be the rim of a cluster, or of the dish.
    peaks = (change >= 0.7 * change.max()) & (change >= F.pad(change[1:], (0, 1)))
    size = 2 * float(radii[peaks][0])
    for _ in range(2):
        outlines = fit_outlines(labelled, size, stride)
        size = max(mean_size(outline_boxes(np.concatenate(outlines))), 3.0)
    return size
