"""How the library talks to its user: one kind of error, and messages on standard error."""

import re
import sys
from collections.abc import Sequence

from tqdm import tqdm

OUT_OF_MEMORY = "ran out of memory; close other programs, use fewer or smaller images, or choose another --device"
# On a GPU torch has an error class for it. The allocators of the CPU and of MPS raise a plain RuntimeError.
TORCH_OUT_OF_MEMORY = re.compile("OutOfMemoryError|out of memory|DefaultCPUAllocator|bad_alloc")
NAMES_SHOWN = 5


class InputError(ValueError):
    """Something the user can mend. The message names the file and the cause; the command line shows nothing else."""

    def _render_traceback_(self) -> list[str]:
        """Nor does a notebook."""
        return [f"InputError: {self}"]


def say(message: str) -> None:
    """Print a message above any progress bar."""
    tqdm.write(message, file=sys.stderr)


def first_few(names: Sequence[str]) -> str:
    """Names for a message, cut short if there are many."""
    shown = ", ".join(names[:NAMES_SHOWN])
    return shown if len(names) <= NAMES_SHOWN else f"{shown} and {len(names) - NAMES_SHOWN:,} more"


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether Python, NumPy or torch ran out of memory, in this error or in one that caused it."""
    if error is None:
        return False
    in_torch = isinstance(error, RuntimeError) and TORCH_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}")
    return isinstance(error, MemoryError) or bool(in_torch) or is_out_of_memory(error.__cause__)
