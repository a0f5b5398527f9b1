"""Labels stored as arrays: the crowd benchmarks' MATLAB files, and images with one lit pixel per object."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.errors import InputError
from dotcount.formats.masks import LOSSY_SUFFIXES, read_mask
from dotcount.formats.readers.marks import Marks, UnknownFormat

MAX_TOUCHING_DOTS = 4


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
    from scipy import ndimage  # slow to import

    if path.suffix.lower() in LOSSY_SUFFIXES:
        raise InputError(f"{path}: not a dot mask, since JPEG smears a dot over its neighbours; use the original PNG")
    values, painted = read_mask(path)
    if painted is not None:
        values = np.dstack([values * painted[..., None], painted])
    background = np.median(values[::4, ::4], axis=(0, 1))
    lit = (values != background).any(axis=2)
    patches, _ = ndimage.label(lit, structure=np.ones((3, 3)))
    areas = np.bincount(patches[lit])[1:]
    # The dots of two close objects may touch, but most stand alone.
    if areas.sum() >= MAX_TOUCHING_DOTS and (areas.max() > MAX_TOUCHING_DOTS or np.median(areas) > 1):
        raise InputError(
            f"{path}: not a dot mask, which has one pixel per object; its dots are wider, up to {areas.max():,} "
            "pixels each, or were blurred by resizing or lossy saving"
        )
    height, width = lit.shape
    yield Marks(None, np.argwhere(lit)[:, ::-1] + 0.5, frame="likely shown", size=(width, height))
