"""What the tool's two density models share: rationing a backbone's time, and objects from a density map."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dotcount.data.sample import Sample
from dotcount.learning.density_points import points_of_density
from dotcount.learning.model import Found
from dotcount.learning.training import Schedule

READING_SHARE = 0.7  # of limited time, the most that may go on running the backbone
MOST_PASSES, LEAST_STEPS = 40, 600  # more passes over a few images only memorise them
FAINT_WINDOW, FAINT_COUNT = 7, 0.1  # density is dropped where a window of this many cells holds fewer objects


def found_in_density(density: Tensor, cell: float, size: Sequence[int] | np.ndarray) -> Found:
    """For a map [h,w] with cells of this side, of an image of this width and height."""
    nearby = F.avg_pool2d(density[None], FAINT_WINDOW, 1, FAINT_WINDOW // 2, divisor_override=1)[0]
    kept = (density * (nearby >= FAINT_COUNT)).cpu().numpy()  # or a large empty background would add up
    points, masses = points_of_density(kept)
    return Found(np.minimum(points * cell, size), masses, None, kept, None)


def in_time(samples: Sequence[Sample], seconds: float) -> Iterator[Sample]:
    """As many as the backbone gets through in its share of the time, and at least one."""
    deadline = time.perf_counter() + READING_SHARE * seconds
    for sample in tqdm(samples, "reading features", leave=False, delay=2):
        yield sample
        if time.perf_counter() > deadline:
            return


def steps_for(schedule: Schedule, *, pixels: float, crop_side: int) -> int:
    """The schedule's steps, or fewer if the images are few."""
    steps_per_pass = pixels / (schedule.batch * crop_side**2)
    return math.ceil(min(schedule.steps, max(MOST_PASSES * steps_per_pass, LEAST_STEPS)))
