"""The four mistakes of the ADSCNet paper's Fig. 3, and what three losses make of each."""

import pandas as pd
import torch
from torch import Tensor

from dotcount.adscnet.self_correction import SelfCorrectionLoss
from dotcount.learning.density import density_target

SHAPE = (20, 20)
DOTS = torch.tensor([[5.0, 5.5], [14.0, 6.0], [6.5, 14.0], [14.5, 14.5]])


def estimates() -> dict[str, Tensor]:
    """Density maps [1,1,H,W] that a network might give for DOTS."""
    jitter = torch.tensor([[1.0, 0.0], [-0.7, 0.7], [0.0, -1.0], [0.7, 0.7]])
    reshuffled = torch.cat([DOTS[:3], DOTS[:1] + torch.tensor([2.0, 1.5])])  # the right total, in the wrong places
    return {
        "jitter": density_target([DOTS + jitter], SHAPE),
        "reshuffle": density_target([reshuffled], SHAPE),
        "missing": density_target([DOTS[:3]], SHAPE),
        "kernel change": density_target([DOTS], SHAPE, variance=1.5),
    }


def losses() -> pd.DataFrame:
    target = density_target([DOTS], SHAPE)
    rows = {
        case: {
            "pixel L1": (estimate - target).abs().sum().item(),
            "count error": (estimate - target).sum().abs().item(),
            "SC loss": SelfCorrectionLoss()(estimate, [DOTS]).item(),
        }
        for case, estimate in estimates().items()
    }
    return pd.DataFrame(rows).T


def verdict() -> tuple[str, str]:
    """The evidence and the verdict: a real mistake should cost at least five times a harmless one."""
    loss = losses()["SC loss"]
    local, real = loss[["jitter", "kernel change"]].max(), loss[["reshuffle", "missing"]].min()
    return f"at most {local:.3f} against at least {real:.3f}", "reproduced" if real > 5 * local else "contradicted"
