"""The settings of the detector and of its training."""

from dataclasses import dataclass

from dotcount.learning.crops import Augmentation
from dotcount.learning.training import Schedule, Scheduled


@dataclass(frozen=True)
class DetectorRecipe(Scheduled):
    backbone: str = "resnet18.tv_in1k"
    pretrained: bool = True
    stage_widths: tuple[int, ...] = (32, 80, 64)  # the channels that its first stages keep; () for two whole stages
    width: int = 32  # of the decoder
    working_sizes: tuple[float, float] = (20.0, 32.0)  # the typical object is resized to within this range, in pixels,
    small_object_px: float = 15.0  # so that the smallest fifth reach this if they can
    crop_px: int = 96
    border_px: int = 8  # of background round an image, or objects that its edge cuts would look like those of a crop
    clutter: tuple[int, int] = (1, 3)  # crops of each batch whose background is covered, and strewn, with clutter
    degraded: int = 1  # crops of each batch that lose resolution, and as many that get hot pixels
    schedule: Schedule = Schedule(
        steps=2200, batch=8, learning_rate=4e-3, backbone_rate=0.2, weight_decay=0.5, settling=0.03
    )
    augmentation: Augmentation = Augmentation(
        zoom=0.35, stretch=0.2, rotate=True, gain=0.4, tone=0.4, tint=0.05, focus=0.5
    )
