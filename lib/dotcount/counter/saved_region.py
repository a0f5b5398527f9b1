"""The copy of its region that a results folder keeps, so that `evaluate` can score the same part of each image."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.errors import InputError
from dotcount.files import replacing
from dotcount.formats.regions import Region

STEM = ".dotcount-region"


def region_fingerprint(region: Region) -> str:
    return hashlib.sha256(region.fingerprint()).hexdigest()[:16]


def save_region(folder: Path, source: Any) -> None:
    """Keep `source`, a region's file or array, in place of any earlier one. None keeps nothing."""
    copy = None
    if isinstance(source, str | os.PathLike):
        copy = folder / (STEM + Path(source).suffix.lower())
        with replacing(copy) as scratch:
            scratch.write_bytes(Path(source).read_bytes())
    elif source is not None:
        copy = folder / f"{STEM}.npz"
        with replacing(copy) as scratch, open(scratch, "wb") as file:
            np.savez_compressed(file, region=np.asarray(source))
    for earlier in set(folder.glob(f"{STEM}*")) - {copy}:
        earlier.unlink()


def load_region(folder: Path, fingerprint: str) -> Region:
    for copy in folder.glob(f"{STEM}*"):
        if copy.suffix == ".npz":
            with np.load(copy) as arrays:
                region = Region(arrays["region"])
        else:
            region = Region(copy)
        if region_fingerprint(region) == fingerprint:
            return region
    raise InputError(
        f"{folder} was counted within a region, but holds no copy of it; "
        "run the same `dotcount predict` again, which saves one"
    )
