"""How the library talks to its user: one kind of error, and messages on standard error."""

import sys

from tqdm import tqdm


class InputError(ValueError):
    """Something the user can mend. The message names the file and the cause; the command line shows nothing else."""


def say(message: str) -> None:
    """Print a message above any progress bar."""
    tqdm.write(message, file=sys.stderr)
