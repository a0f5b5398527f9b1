"""Which counts most need a person's look."""

import numpy as np

from dotcount.counter.result import Result

NOTHING_FOUND = 0.5  # an empty result ranks like a doubtful one


def need_for_a_look(result: Result) -> float:
    """From 0 to 2: 1 for a note, and as much as the objects' scores fall short of 1."""
    doubt = 1 - float(np.clip(result.scores, 0, 1).mean()) if len(result.scores) else NOTHING_FOUND
    return doubt + bool(result.note)
