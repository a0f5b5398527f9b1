"""The copies of its regions that a results folder keeps, so that `evaluate` can score the same part of each image."""

from functools import lru_cache
from pathlib import Path

from dotcount.errors import InputError
from dotcount.files import replacing
from dotcount.formats.regions import Region, region_from_bytes, region_to_bytes

FOLDER = ".dotcount-regions"


def save_region(folder: Path, region: Region | None) -> None:
    if region is not None and not (path := folder / FOLDER / f"{region.fingerprint}.npz").exists():
        with replacing(path) as scratch:
            scratch.write_bytes(region_to_bytes(region))


def remove_regions(folder: Path) -> None:
    for path in folder.glob(f"{FOLDER}/*.npz"):
        path.unlink()


def load_region(folder: Path, fingerprint: str) -> Region:
    if not (path := folder / FOLDER / f"{fingerprint}.npz").exists():
        raise InputError(
            f"{folder} was counted within a region, but holds no copy of it; "
            "run the same `dotcount predict` again, which saves one"
        )
    return _read(path.resolve())


@lru_cache(maxsize=1)  # most folders have one region, and a file's name is its content's
def _read(path: Path) -> Region:
    return region_from_bytes(path.read_bytes(), "the region")
