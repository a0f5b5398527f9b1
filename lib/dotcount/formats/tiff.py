"""TIFF files: photographs, maps, slides and microscope stacks."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from dotcount.errors import InputError
from dotcount.formats.orientation import TURNED, show_pixels
from dotcount.formats.pixels import MAX_PIXELS, MAX_TILED_PIXELS, LazyRaster, Raster, as_image, check_size

ORIENTATION_TAG = 274
NO_DATA_TAG = 42113  # GDAL's
ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
COLOUR = ("RGB", "YCBCR", "SEPARATED", "CIELAB")


def open_tiff(path: Path, channel: int | None) -> Raster | None:
    """A tiled TIFF stays on disk. Returns None for the colour spaces that only Pillow converts."""
    with tifffile.TiffFile(path) as tiff:
        series, channel = _pick_series(path, tiff, channel)
        page: Any = series.keyframe
        plane, channel = _pick_plane(path, series, channel)
        photometric = page.photometric.name
        if photometric == "CIELAB" or (photometric == "YCBCR" and page.compression.name != "JPEG"):
            return None
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        on_disk = page.is_tiled and orientation not in TURNED
        check_size(path, page.imagewidth, page.imagelength, MAX_TILED_PIXELS if on_disk else MAX_PIXELS)
        if max(np.add(page.dataoffsets, page.databytecounts, dtype=np.int64)) > tiff.filehandle.size:
            raise OSError("the file ends before its pixels do")
        no_data = page.tags.valueof(NO_DATA_TAG)
        palette = page.colormap if photometric == "PALETTE" else None
        stored = _on_disk(series) if on_disk else series.asarray()
    axes = [axis for axis in series.axes if axis not in plane]
    tagged_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in ALPHA

    def read(rows: slice, columns: slice) -> np.ndarray:
        chosen = {"Y": rows, "X": columns, **plane}
        samples = stored[tuple(chosen.get(axis, slice(None)) for axis in series.axes)]
        samples = np.moveaxis(samples, axes.index("S"), -1) if "S" in axes else samples[..., None]
        samples = show_pixels(samples, orientation)
        if channel is None:
            samples = _as_shown(samples, photometric, palette, bits=page.bitspersample)
            samples = samples if tagged_alpha else samples[..., :3]
        has_alpha = None if tagged_alpha else False
        if tagged_alpha and channel is None and samples.shape[2] == 2:
            has_alpha = True
        return as_image(samples, channel, path, has_alpha=has_alpha, no_data=float(no_data) if no_data else None)

    if not on_disk:
        return read(slice(None), slice(None))
    return LazyRaster((page.imagelength, page.imagewidth, 3), read(slice(0, 1), slice(0, 1)).dtype, read)


def _pick_series(path: Path, tiff: tifffile.TiffFile, channel: int | None) -> tuple[Any, int | None]:
    """The file's main image, or one of a stack that was saved page by page; and the channel that is left to pick."""
    images = [series for series in tiff.series if not series.keyframe.is_mask]
    if tiff.is_svs or len(images) == 1 or images[1].shape != images[0].shape:
        return images[0], channel
    if channel is None or not 0 <= channel < len(images):
        raise InputError(f"{path}: a stack of {len(images)} x {images[0].shape}; pick one with --channel")
    return images[channel], None


def _pick_plane(path: Path, series: Any, channel: int | None) -> tuple[dict[str, int], int | None]:
    """The index on each axis but rows, columns and samples (Y, X and S); and the channel that is left to pick."""
    lengths = dict(zip(series.axes, series.shape))
    plane = {axis: 0 for axis in lengths if axis not in "YXS"}
    stacked = [axis for axis in plane if lengths[axis] > 1]
    samples, page = lengths.get("S", 1), series.keyframe
    if len(stacked) == 1 and channel is not None and 0 <= channel < lengths[stacked[0]]:
        return plane | {stacked[0]: channel}, None
    if not stacked and channel is not None and 0 <= channel < samples:
        return plane, channel if samples > 1 else None
    with_alpha = samples == 2 and any(extra in ALPHA for extra in page.extrasamples)
    is_picture = samples in (3, 4) or with_alpha or page.photometric.name in COLOUR  # maps tag colour as grey
    if not stacked and (samples == 1 or (is_picture and channel is None)):
        return plane, None
    advice = "pick one with --channel (the first is 0)" if len(stacked) <= 1 else "save one plane of it"
    raise InputError(f"{path}: shape {series.shape} (axes {series.axes}) is not one grey or RGB image; {advice}")


def _on_disk(series: Any) -> Any:
    import zarr  # slow to import, and few need it

    return zarr.open(series.aszarr(level=0), mode="r")


def _as_shown(samples: np.ndarray, photometric: str, palette: np.ndarray | None, bits: int) -> np.ndarray:
    """Stored samples [H,W,S] as grey or RGB, followed by any extra samples."""
    if palette is not None:
        colours = (palette >> 8 if palette.max() > 255 else palette).T.astype(np.uint8)
        return np.dstack([colours[samples[..., 0].astype(np.uint16)], samples[..., 1:]])
    if photometric not in ("MINISWHITE", "SEPARATED"):
        return samples
    if samples.dtype == bool:
        return ~samples
    full = 2**bits - 1 if samples.dtype.kind == "u" else 1
    if photometric == "MINISWHITE":
        return np.dstack([full - samples[..., :1], samples[..., 1:]])
    light = np.rint((full - samples[..., :3]) * (1 - samples[..., 3:4] / np.float32(full)))  # CMYK
    return np.dstack([light.astype(samples.dtype), samples[..., 4:]])
