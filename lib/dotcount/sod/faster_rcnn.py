"""The paper's Faster R-CNN baseline: torchvision's, on the same pretrained layers as our detector."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dotcount.data.metrics import centres
from dotcount.data.sample import Sample
from dotcount.learning.backbones import make_backbone
from dotcount.learning.devices import mixed_precision, to_device
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.training import Curve, Schedule, train

BACKBONE = "resnet18.tv_in1k"
WORKING_SIZE = 24  # images are resized until the typical object is this many pixels
Batch = tuple[Tensor, Sequence[np.ndarray]]  # crops, and the boxes [K,4] in each


class FasterRcnn:
    """With `varied`, its anchors have three sizes and three shapes, for boxes that are not all alike."""

    def __init__(self, samples: Sequence[Sample], size: float, device: torch.device, varied: bool = False) -> None:
        from torchvision.models.detection import faster_rcnn, rpn
        from torchvision.ops import MultiScaleRoIAlign

        self.device, self.rescaling = device, Rescaling.learn(samples, WORKING_SIZE / size)
        sizes = tuple(round(WORKING_SIZE * factor) for factor in ((0.6, 1, 1.6) if varied else (1,)))
        self.network = faster_rcnn.FasterRCNN(
            _Features(),
            image_mean=[0, 0, 0],
            image_std=[1, 1, 1],
            rpn_anchor_generator=rpn.AnchorGenerator((sizes,), ((0.5, 1.0, 2.0) if varied else (1.0,),)),
            rpn_fg_iou_thresh=0.5,
            rpn_pre_nms_top_n_train=400,  # of a small crop's anchors; suppressing all takes a quarter of a step
            rpn_post_nms_top_n_train=64,
            box_roi_pool=MultiScaleRoIAlign(["0"], 5, 1),
            box_head=_InFastPrecision(faster_rcnn.TwoMLPHead(_Features.out_channels * 25, 256)),
            box_predictor=faster_rcnn.FastRCNNPredictor(256, 2),
            box_batch_size_per_image=48,
            box_positive_fraction=0.4,
            box_nms_thresh=0.3,
            box_detections_per_img=10**6,
            box_score_thresh=0.1,
        ).to(device, memory_format=torch.channels_last)

    def fit(self, draw: Callable[[], Batch], schedule: Schedule) -> Curve:
        """`draw` gives a fresh batch, cut from images that `self.rescaling` has resized."""

        def step(progress: float) -> dict[str, Tensor]:
            crops, boxes = draw()
            self._keep_size_of(crops[0])
            tensors = [to_device(rows.astype(np.float32), self.device) for rows in boxes]
            targets = [{"boxes": rows, "labels": torch.ones_like(rows[:, 0], dtype=torch.long)} for rows in tensors]
            return {"loss": torch.stack(list(self.network(list(crops), targets).values())).sum()}

        return train(self.network, step, schedule)

    @torch.no_grad()
    def detect(self, sample: Sample, proposals: int) -> tuple[np.ndarray, np.ndarray]:
        """Boxes and their scores."""
        self.network.rpn._pre_nms_top_n["testing"] = 4 * proposals
        self.network.rpn._post_nms_top_n["testing"] = proposals
        image = self.rescaling(sample.image, sample.levels, self.device)[0]
        self._keep_size_of(image)
        (found,) = self.network([image])
        boxes = np.clip(found["boxes"].cpu().numpy() / self.rescaling.zoom, 0, np.tile(sample.size, 2))
        inside = (centres(boxes) < sample.size).all(1)
        return boxes[inside], found["scores"].cpu().numpy()[inside]

    def _keep_size_of(self, image: Tensor) -> None:
        """It has the right size already, so torchvision is told not to resize it."""
        self.network.transform.min_size, self.network.transform.max_size = (min(image.shape[1:]),), max(image.shape[1:])


class _InFastPrecision(nn.Sequential):
    """Its output is in the fp32 that torchvision's box code needs."""

    def forward(self, inputs: Tensor) -> Tensor:
        with mixed_precision(inputs.device):
            return super().forward(inputs).float()


class _Features(nn.Module):
    out_channels = 128

    def __init__(self) -> None:
        super().__init__()
        self.layers, _ = make_backbone(BACKBONE, [8], pretrained=True)

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(images.device):
            return self.layers(images.contiguous(memory_format=torch.channels_last))[0].float()
