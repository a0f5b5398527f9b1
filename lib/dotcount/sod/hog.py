"""The paper's HOG + SVM baseline (Dalal and Triggs, 2005). The features are dense, so the SVM is one convolution."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from dotcount.data.sample import Sample
from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.density import find_peaks
from dotcount.learning.rescaling import Rescaling

CPU = torch.device("cpu")
CELL, BINS = 4, 9
WORKING_SIZE = 24  # images are resized until the typical object is this many pixels
WINDOW = 9  # blocks
POSITIVES, NEGATIVES = 2000, 3000  # and as many hard negatives again
TURNED = Augmentation(rotate=True, zoom=0.1, focus=1.0, focus_spread=0.02)


class HogSvm:
    """A linear SVM in a sliding window, with turned and mirrored positives and one round of hard negatives."""

    def __init__(self, samples: Sequence[Sample], size: float, seed: int, regularisation: float = 0.01) -> None:
        self.rescaling = Rescaling.learn(samples, WORKING_SIZE / size)
        random = np.random.default_rng(seed)
        maps = [hog_map(self.rescaling(sample.image, sample.levels, CPU)) for sample in samples]
        dots = [sample.points * self.rescaling.zoom for sample in samples]
        counts = np.array([len(points) for points in dots], float)
        images, shapes = self.rescaling.for_training(samples, CPU), [points[:, None] for points in dots]
        crops, _ = Crops(images, shapes, CELL * (WINDOW + 1), TURNED, seed, counts).draw(POSITIVES)
        positives = torch.cat([hog_map(crop[None])[..., 1:-1, 1:-1].flatten(1) for crop in crops])

        def negatives(candidates: list[np.ndarray]) -> Tensor:
            most = NEGATIVES // len(maps) + 1
            return torch.cat([_background(*parts, most) for parts in zip(maps, dots, candidates)])

        easy = negatives([random.integers(hog.shape[:1:-1], size=(NEGATIVES, 2)) for hog in maps])
        self._train(positives, easy, regularisation, seed)
        hard = negatives([cells[scores.argsort(descending=True)].numpy() for cells, scores in map(self._peaks, maps)])
        self._train(positives, torch.cat([easy, hard]), regularisation, seed)

    def locate(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Points and their scores, from 0 to 1."""
        cells, scores = self._peaks(hog_map(self.rescaling(sample.image, sample.levels, CPU)))
        return cells.numpy() * CELL / self.rescaling.zoom, scores.numpy()

    def _train(self, positives: Tensor, negatives: Tensor, regularisation: float, seed: int) -> None:
        from sklearn.svm import LinearSVC

        features = torch.cat([positives, negatives]).numpy()
        svm = LinearSVC(C=regularisation, tol=0.01, random_state=seed)
        svm.fit(features, np.arange(len(features)) < len(positives))
        self.weight = torch.tensor(svm.coef_, dtype=torch.float32).view(1, -1, WINDOW, WINDOW)
        self.bias = torch.tensor(svm.intercept_, dtype=torch.float32)

    def _peaks(self, hog: Tensor) -> tuple[Tensor, Tensor]:
        return find_peaks(F.conv2d(hog, self.weight, self.bias, padding=WINDOW // 2)[0, 0].sigmoid(), 0.25, 3)


def _background(hog: Tensor, dots: np.ndarray, cells: np.ndarray, most: int) -> Tensor:
    """The windows on the first of these cells that lie on no object."""
    cells = cells[KDTree(dots).query(cells * CELL)[0] > 0.4 * WORKING_SIZE][:most]
    windows = F.pad(hog[0], (WINDOW // 2,) * 4).unfold(1, WINDOW, 1).unfold(2, WINDOW, 1)
    return windows[:, cells[:, 1], cells[:, 0]].transpose(0, 1).flatten(1)


def hog_map(image: Tensor) -> Tensor:
    """[1,3,H,W] to [1,36,H/4+1,W/4+1]: the L2-Hys block of 2 x 2 cells round every corner of the cell grid."""
    dy, dx = torch.gradient(image[0], dim=(1, 2))
    magnitude, strongest = torch.hypot(dx, dy).max(0, keepdim=True)
    angle = torch.atan2(dy.gather(0, strongest), dx.gather(0, strongest)) % torch.pi * (BINS / torch.pi)
    lower, part = angle.long() % BINS, angle.frac()
    votes = image.new_zeros(BINS, *image.shape[2:])
    votes.scatter_add_(0, lower, magnitude * (1 - part)).scatter_add_(0, (lower + 1) % BINS, magnitude * part)
    cells = F.avg_pool2d(votes[None], CELL)
    blocks = F.unfold(cells, 2, padding=1).unflatten(2, (cells.shape[2] + 1, -1))
    clipped = (blocks / (blocks.square().sum(1, keepdim=True) + 0.01).sqrt()).clamp(max=0.2)
    return clipped / (clipped.square().sum(1, keepdim=True) + 0.01).sqrt()
