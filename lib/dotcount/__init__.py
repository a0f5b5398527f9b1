"""Count, locate and box small objects after training on dots alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dotcount.adscnet.adaptive_conv import AdaptiveDilatedConv2d, adaptive_dilated_conv2d
    from dotcount.adscnet.self_correction import L2Loss, SelfCorrectionLoss
    from dotcount.counter.counter import Counter, load
    from dotcount.counter.evaluation import Evaluation, evaluate
    from dotcount.counter.fitting import fit
    from dotcount.counter.overlay import draw_labels
    from dotcount.counter.result import Result
    from dotcount.counter.widget.widget import label as label
    from dotcount.errors import InputError
    from dotcount.formats.labels import read_labels

__version__ = "0.2.0"
__all__ = [
    "AdaptiveDilatedConv2d",
    "Counter",
    "Evaluation",
    "InputError",
    "L2Loss",
    "Result",
    "SelfCorrectionLoss",
    "adaptive_dilated_conv2d",
    "draw_labels",
    "evaluate",
    "fit",
    "load",
    "read_labels",
]

# Names are imported on first use, so that the command line starts without torch.
_HOMES = {
    "AdaptiveDilatedConv2d": "adscnet.adaptive_conv",
    "Counter": "counter.counter",
    "Evaluation": "counter.evaluation",
    "InputError": "errors",
    "L2Loss": "adscnet.self_correction",
    "Result": "counter.result",
    "SelfCorrectionLoss": "adscnet.self_correction",
    "adaptive_dilated_conv2d": "adscnet.adaptive_conv",
    "draw_labels": "counter.overlay",
    "evaluate": "counter.evaluation",
    "fit": "counter.fitting",
    "label": "counter.widget.widget",  # not in __all__, since it needs the extra `notebooks`
    "load": "counter.counter",
    "read_labels": "formats.labels",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dotcount' has no attribute {name!r}")
    return getattr(import_module(f"dotcount.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
