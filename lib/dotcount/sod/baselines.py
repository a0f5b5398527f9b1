"""The SOD paper's detector baselines. As there, each learns from a square of the mean object size on every dot."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor, nn

from dotcount.data.metrics import centres
from dotcount.data.sample import Sample, square_boxes
from dotcount.learning.backbones import make_backbone
from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.density import find_peaks
from dotcount.learning.devices import mixed_precision
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.training import Curve, Schedule, train
from dotcount.sod.hog import CELL, hog_map

Boxes = tuple[np.ndarray, np.ndarray]  # boxes and their scores, from 0 to 1
CPU = torch.device("cpu")
AUGMENTATION = Augmentation(zoom=0.25, stretch=0.2, rotate=True, gain=0.4, tone=0.4, tint=0.05, focus=0.5)


class HogSvm:
    """A linear SVM on HOG in a sliding window, with turned and mirrored positives and one round of hard negatives."""

    WORKING_SIZE, WINDOW = 24, 9  # pixels; blocks

    def __init__(self, samples: Sequence[Sample], size: float, seed: int) -> None:
        from sklearn.svm import LinearSVC

        self.size, self.rescaling = size, Rescaling.learn(samples, self.WORKING_SIZE / size)
        random, half = np.random.default_rng(seed), self.WINDOW // 2
        maps = [hog_map(self.rescaling(sample.image, sample.levels, CPU)) for sample in samples]
        trees = [KDTree(sample.points * self.rescaling.zoom) for sample in samples]

        def windows(hog: Tensor, cells: np.ndarray) -> Tensor:
            every = F.pad(hog[0], (half,) * 4).unfold(1, self.WINDOW, 1).unfold(2, self.WINDOW, 1)
            return every[:, cells[:, 1], cells[:, 0]].transpose(0, 1).flatten(1)

        def negatives(hog: Tensor, tree: KDTree, cells: np.ndarray) -> Tensor:
            return windows(hog, cells[tree.query(cells * CELL)[0] > 0.4 * self.WORKING_SIZE][: 3000 // len(maps) + 1])

        turned = Augmentation(rotate=True, zoom=0.1, focus=1.0, focus_spread=0.02)
        dots = [tree.data[:, None] for tree in trees]
        counts = np.array([len(points) for points in dots], float)
        crops = Crops(self.rescaling.for_training(samples, CPU), dots, 40, turned, seed, counts).draw(2000)[0]
        rows = [torch.cat([hog_map(crop[None])[..., 1:-1, 1:-1].flatten(1) for crop in crops])]
        rows += [
            negatives(hog, tree, random.integers(hog.shape[:1:-1], size=(3000, 2))) for hog, tree in zip(maps, trees)
        ]
        for mining in (True, False):
            features = torch.cat(rows).numpy()
            svm = LinearSVC(C=0.01, tol=0.01, random_state=seed).fit(features, np.arange(len(features)) < len(crops))
            self.weight = torch.tensor(svm.coef_, dtype=torch.float32).view(1, -1, self.WINDOW, self.WINDOW)
            self.bias = torch.tensor(svm.intercept_, dtype=torch.float32)
            if mining:
                peaks = [self._peaks(hog) for hog in maps]
                rows += [
                    negatives(h, t, at[s.argsort(descending=True)].numpy()) for h, t, (at, s) in zip(maps, trees, peaks)
                ]

    def _peaks(self, hog: Tensor) -> tuple[Tensor, Tensor]:
        return find_peaks(F.conv2d(hog, self.weight, self.bias, padding=self.WINDOW // 2)[0, 0].sigmoid(), 0.25, 3)

    def detect(self, sample: Sample) -> Boxes:
        cells, scores = self._peaks(hog_map(self.rescaling(sample.image, sample.levels, CPU)))
        return square_boxes(cells.numpy() * CELL / self.rescaling.zoom, self.size), scores.numpy()


class FasterRcnn:
    """torchvision's Faster R-CNN on the same pretrained layers, crops and training loop as our detector."""

    WORKING_SIZE, CROP = 24, 128

    def __init__(self, samples: Sequence[Sample], size: float, device: torch.device) -> None:
        from torchvision.models.detection import faster_rcnn, rpn
        from torchvision.ops import MultiScaleRoIAlign

        self.device, self.rescaling = device, Rescaling.learn(samples, self.WORKING_SIZE / size)
        self.working_size = size * self.rescaling.zoom
        self.network = faster_rcnn.FasterRCNN(
            _Features(),
            image_mean=[0, 0, 0],
            image_std=[1, 1, 1],
            min_size=self.CROP,
            rpn_anchor_generator=rpn.AnchorGenerator(((self.WORKING_SIZE,),), ((1.0,),)),
            rpn_fg_iou_thresh=0.5,
            rpn_post_nms_top_n_train=64,
            box_roi_pool=MultiScaleRoIAlign(["0"], 5, 1),
            box_head=faster_rcnn.TwoMLPHead(_Features.out_channels * 25, 256),
            box_predictor=faster_rcnn.FastRCNNPredictor(256, 2),
            box_batch_size_per_image=48,
            box_positive_fraction=0.4,
            box_nms_thresh=0.3,
            box_detections_per_img=10**6,
            box_score_thresh=0.1,
        ).to(device, memory_format=torch.channels_last)

    def fit(self, samples: Sequence[Sample], steps: int, seed: int) -> Curve:
        images = self.rescaling.for_training(samples, self.device)
        dots = [sample.points[:, None] * self.rescaling.zoom for sample in samples]
        areas = np.array([float(sample.size.prod()) for sample in samples])
        crops = Crops(images, dots, self.CROP, AUGMENTATION, seed, areas)

        def step(progress: float) -> dict[str, Tensor]:
            inputs, shapes = crops.draw(4)
            boxes = [torch.tensor(square_boxes(s[:, 0], self.working_size), device=self.device).float() for s in shapes]
            targets = [{"boxes": own, "labels": torch.ones_like(own[:, 0], dtype=torch.long)} for own in boxes]
            return {"loss": torch.stack(list(self.network(list(inputs), targets).values())).sum()}

        return train(self.network, step, Schedule(steps, 4, 2e-3, backbone_rate=0.5, settling=0.03))

    @torch.no_grad()
    def detect(self, sample: Sample, proposals: int) -> Boxes:
        self.network.rpn._pre_nms_top_n["testing"] = 4 * proposals
        self.network.rpn._post_nms_top_n["testing"] = proposals
        image = self.rescaling(sample.image, sample.levels, self.device)[0]
        # It has the right size already, so torchvision is told to keep that.
        self.network.transform.min_size, self.network.transform.max_size = (min(image.shape[1:]),), max(image.shape[1:])
        (found,) = self.network([image])
        boxes = np.clip(found["boxes"].cpu().numpy() / self.rescaling.zoom, 0, np.tile(sample.size, 2))
        inside = (centres(boxes) < sample.size).all(1)
        return boxes[inside], found["scores"].cpu().numpy()[inside]


class _Features(nn.Module):
    """The backbone in the fast precision, and its output in the fp32 that torchvision's box code needs."""

    out_channels = 128

    def __init__(self) -> None:
        super().__init__()
        self.layers, _ = make_backbone("resnet18.tv_in1k", [8], pretrained=True)

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(images.device):
            return self.layers(images.contiguous(memory_format=torch.channels_last))[0].float()
