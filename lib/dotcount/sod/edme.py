"""Example-based density map estimation, E-DME (the SOD paper's eqs. 1-3).

A patch of the image is rebuilt from similar training patches; the same weights rebuild its density from theirs.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.learning.density import density_target

OBJECT_PX = 6  # images are shrunk until an object is this large
PATCH = 8
SIGMA = 0.2 * OBJECT_PX
ANCHORS, NEIGHBOURS, EXAMPLES, RIDGE = 128, 1024, 40_000, 1e-3


def training_patches(images: Sequence[Tensor], points: Sequence[np.ndarray], seed: int) -> tuple[Tensor, Tensor]:
    """Image patches [M,3*64] and their density patches [M,64] (eq. 1), from shrunk images [3,H,W]."""
    random = torch.Generator().manual_seed(seed)
    share = EXAMPLES / sum(image[0].numel() for image in images)
    patches = []
    for image, dots in zip(images, points):
        density = density_target([dots], image.shape[1:], SIGMA**2)[0]
        windows = F.pad(torch.cat([image, density]), (PATCH // 2,) * 4).unfold(1, PATCH, 1).unfold(2, PATCH, 1)
        # Objects are rare, so patches with one in the middle are drawn more often.
        chance = share * (0.7 + 0.3 * windows[3, :, :, 4, 4] / density.mean().clamp(min=1e-6))
        patches.append(windows[:, torch.rand(chance.shape, generator=random) < chance].transpose(0, 1).flatten(1))
    both = torch.cat(patches)
    return _features(both[:, : 3 * PATCH**2]), both[:, 3 * PATCH**2 :]


def fit_anchors(patches: Tensor, densities: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """The fast form: k-means anchors [A,D], and for each the matrix [A,D,64] that eqs. 2 and 3 amount to near it."""
    from sklearn.cluster import MiniBatchKMeans

    clusters = MiniBatchKMeans(min(ANCHORS, len(patches)), random_state=seed, max_iter=10, n_init=1).fit(
        patches.numpy()
    )
    anchors = torch.from_numpy(clusters.cluster_centers_)
    near = torch.cdist(anchors, patches).topk(min(NEIGHBOURS, len(patches)), largest=False).indices
    examples = patches[near]
    gram = examples.mT @ examples + RIDGE * near.shape[1] * torch.eye(patches.shape[1])
    return anchors, _solve(gram, examples.mT @ densities[near]).contiguous()


def anchored_density(image: Tensor, anchors: Tensor, projections: Tensor) -> Tensor:
    """The density [H,W] of a shrunk image [3,H,W]."""
    patches = _patches(image)
    nearest = F.linear(patches, anchors, -anchors.square().sum(1) / 2).argmax(1)
    order, estimates = nearest.argsort(), torch.empty(len(patches), PATCH**2)
    for members, projection in zip(order.split(nearest.bincount(minlength=len(anchors)).tolist()), projections):
        estimates[members] = patches[members] @ projection
    return _assemble(estimates, image.shape[1:])


def exact_density(image: Tensor, examples: Tensor, densities: Tensor, neighbours: int = 32) -> Tensor:
    """Eqs. 2 and 3 as written, with each patch's own nearest examples. Slow."""
    estimates = []
    for patches in _patches(image).split(1024):
        near = torch.cdist(patches, examples).topk(neighbours, largest=False).indices
        gram = examples[near] @ examples[near].mT + RIDGE * neighbours * torch.eye(neighbours)
        weights = _solve(gram, examples[near] @ patches[..., None])
        estimates.append((weights * densities[near]).sum(1))
    return _assemble(torch.cat(estimates), image.shape[1:])


def _solve(gram: Tensor, right: Tensor) -> Tensor:
    """By Cholesky: torch's batched LU can return rubbish on a CPU once `set_num_threads` has been called."""
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


def _features(patches: Tensor) -> Tensor:
    return F.pad(patches, (0, 1), value=1.0)  # the constant lets the weights sum to 1, as in locally linear embedding


def _patches(image: Tensor) -> Tensor:
    windows = F.pad(image, (PATCH // 2,) * 4).unfold(1, PATCH, 2).unfold(2, PATCH, 2)
    return _features(windows.permute(1, 2, 0, 3, 4).reshape(-1, 3 * PATCH**2))


def _assemble(estimates: Tensor, shape: Sequence[int]) -> Tensor:
    """Average overlapping patches into one map."""
    total, cover = F.fold(
        torch.stack([estimates.T, torch.ones_like(estimates.T)]), tuple(shape), PATCH, 1, PATCH // 2, 2
    )
    return (total / cover)[0].clamp(min=0)
