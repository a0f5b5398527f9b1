"""Count, locate and box small objects after training on dots alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dotcount.counting.counter import Counter, load
    from dotcount.counting.fitting import fit
    from dotcount.counting.result import Result
    from dotcount.data.evaluation import evaluate
    from dotcount.data.labels import read_labels
    from dotcount.errors import InputError
    from dotcount.methods.adaptive_conv import AdaptiveDilatedConv2d, adaptive_dilated_conv2d
    from dotcount.methods.self_correction import SelfCorrectionLoss

__version__ = "0.1.0"
__all__ = [
    "AdaptiveDilatedConv2d",
    "Counter",
    "InputError",
    "Result",
    "SelfCorrectionLoss",
    "adaptive_dilated_conv2d",
    "evaluate",
    "fit",
    "load",
    "read_labels",
]

# Names are imported on first use, so that the command line starts without torch.
_HOMES = {
    "AdaptiveDilatedConv2d": "methods.adaptive_conv",
    "Counter": "counting.counter",
    "InputError": "errors",
    "Result": "counting.result",
    "SelfCorrectionLoss": "methods.self_correction",
    "adaptive_dilated_conv2d": "methods.adaptive_conv",
    "evaluate": "data.evaluation",
    "fit": "counting.fitting",
    "load": "counting.counter",
    "read_labels": "data.labels",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dotcount' has no attribute {name!r}")
    return getattr(import_module(f"dotcount.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
