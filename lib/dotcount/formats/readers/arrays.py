"""Labels stored as arrays: the crowd benchmarks' MATLAB files, and images with one lit pixel per object."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.errors import InputError
from dotcount.formats.images import read_image
from dotcount.formats.readers.marks import Marks, UnknownFormat


def load_mat(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat  # slow to import, and few need it

    try:
        return loadmat(path)
    except Exception as error:
        raise InputError(f"{path}: damaged, or not a MATLAB file of version 7 or lower ({error})") from error


def read_mat(path: Path) -> Iterator[Marks]:
    content = load_mat(path)
    if "image_info" in content:
        points = content["image_info"][0, 0]["location"][0, 0]
    elif "annPoints" in content:
        points = content["annPoints"]
    else:
        raise UnknownFormat(path)
    if points.size and points.shape[1] != 2:
        raise InputError(f"{path}: the dots have shape {points.shape}, not N x 2")
    yield Marks(None, points.reshape(-1, 2).astype(float) - 0.5)  # MATLAB's first pixel has its middle at 1


def read_dot_mask(path: Path) -> Iterator[Marks]:
    pixels = read_image(path)
    ground = np.median(pixels[::4, ::4].reshape(-1, 3), axis=0)
    lit = (pixels != ground).any(2)
    rows = lit[:-2] & lit[1:-1] & lit[2:]
    if (rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]).any():
        raise InputError(f"{path}: not a dot mask, which has one pixel per object; it has solid patches")
    yield Marks(None, np.argwhere(lit)[:, ::-1] + 0.5)
