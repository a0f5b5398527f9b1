"""A mask as a region. One that is painted in several flat values or colours holds a named region for each."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from dotcount.errors import InputError
from dotcount.formats.masks import LOSSY_SUFFIXES, read_mask, split_alpha
from dotcount.formats.regions import Mask, NamedRegions, Region

MOST_NAMES = 2000
SOLID_PX = 5  # a value names a region only if it fills squares this wide; a soft edge or a photograph's tones do not


def mask_of_array(pixels: np.ndarray, source: str) -> Region:
    return _region(*split_alpha(pixels, source), source)


def read_region_mask(path: Path) -> Region:
    values, painted = read_mask(path)
    if path.suffix.lower() in LOSSY_SUFFIXES:  # its black is not quite 0 near an edge
        brightness = values.max(axis=2, keepdims=True)
        values = brightness > brightness.max() / 2
    return _region(values, painted, str(path))


def _region(values: np.ndarray, painted: np.ndarray | None, source: str) -> Region:
    """Inside is what is neither zero nor transparent; on a transparent layer with only black paint, that paint."""
    inside = np.asarray(values.any(axis=2))
    if painted is not None:
        inside &= painted
        inside = inside if inside.any() else painted
    parts = _parts(values, inside, source)
    if painted is None and inside.all() and (values != values[0, 0]).any() and not _are_numbered(parts):
        raise InputError(f"{source}: no part of the mask is 0 or transparent; make all outside the region black")
    return NamedRegions(parts, source) if parts else Mask(inside, source)


def _parts(values: np.ndarray, inside: np.ndarray, source: str) -> dict[str, Region]:
    is_grey = bool((values == values[..., :1]).all())
    codes = values[..., 0] if is_grey else values.astype(np.int32) @ np.array([65536, 256, 1], np.int32)
    used = np.unique_values(codes[inside])
    if not 1 < len(used) <= MOST_NAMES or (not is_grey and values.dtype != np.uint8):
        return {}
    used = np.sort(used)
    numbers = np.where(inside, np.searchsorted(used, codes).astype(np.uint16) + 1, 0)
    parts: dict[str, Region] = {}
    for number, (code, (rows, columns)) in enumerate(zip(used.tolist(), ndimage.find_objects(numbers)), 1):
        in_part = numbers[rows, columns] == number
        if not ndimage.minimum_filter(in_part, SOLID_PX, mode="constant").any():
            return {}
        name = f"{code:g}" if is_grey else f"#{code:06x}"
        parts[name] = Mask(in_part, source, (columns.start, rows.start), (inside.shape[1], inside.shape[0]))
    return parts


def _are_numbered(parts: dict[str, Region]) -> bool:
    """Regions 1, 2, 3 and so on may fill an image. Among other values, one is likely the background."""
    return bool(parts) and list(parts) == [str(n + 1) for n in range(len(parts))]
