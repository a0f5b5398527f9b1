"""Masks are read by the values that they store, not by how they look: a viewer may invert them or put white behind."""

from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from dotcount.errors import InputError
from dotcount.formats.images import TIFF_SUFFIXES, image_geometry
from dotcount.formats.orientation import show_pixels
from dotcount.formats.pixels import MAX_PIXELS

LOSSY_SUFFIXES = {".jpg", ".jpeg", ".jfif"}
INVERTING_PALETTE = np.repeat(np.arange(255, -1, -1), 3).tolist()  # ImageJ shows a mask's 255 as black


def read_mask(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The values [H,W,C], the way up that a viewer shows them, and what `split_alpha` finds to be painted."""
    width, height, orientation = image_geometry(path)
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: {width} x {height} is over the limit of {MAX_PIXELS:,} pixels for a mask")
    try:
        stored = _read_tiff(path) if path.suffix.lower() in TIFF_SUFFIXES else _read_picture(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # every decoder has errors of its own
        raise InputError(f"{path}: the file is truncated or damaged ({error})") from error
    return split_alpha(show_pixels(stored, orientation), name=str(path))


def split_alpha(pixels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The values [H,W,C] of a grey or colour mask and, if it is partly transparent, where it is painted [H,W]."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: shape {pixels.shape} of {pixels.dtype} is not a mask of [H,W] numbers")
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels)
    if pixels.shape[2] in (1, 3):
        return pixels, None
    alpha = pixels[..., -1]
    painted = alpha > alpha.max() / 2  # the paint may be translucent, and its edge soft
    return pixels[..., :-1], None if painted.all() else painted


def _read_tiff(path: Path) -> np.ndarray:
    with tifffile.TiffFile(path) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        saved_page_by_page = len(tiff.series) > 1 and tiff.series[1].shape == series.shape
        if series.size > page.size or saved_page_by_page or page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise InputError(f"{path}: a mask is one grey or RGB plane, not a stack or CMYK")
        values = page.asarray()
        if page.nodata:
            values[values == page.nodata] = 0
        return np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values


def _read_picture(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        if image.format == "PNG" and ";16" in str(image.tile[0].args):
            return imagecodecs.png_decode(path.read_bytes())  # Pillow would keep only the upper 8 bits of colour
        # Programs reorder a palette as they like, so its colours count, unless it is ImageJ's inverting one.
        if image.has_transparency_data or (image.mode == "P" and image.getpalette() != INVERTING_PALETTE):
            return np.asarray(image.convert("RGBA"))
        return np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
