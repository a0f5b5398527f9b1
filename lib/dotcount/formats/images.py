"""The one image reader. Every image becomes [H,W,3] in its own number type, the way up that a viewer shows it."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps

from dotcount.errors import InputError
from dotcount.files import PathLike, visible_files

TIFF_SUFFIXES = {".tif", ".tiff", ".btf"}
IMAGE_SUFFIXES = TIFF_SUFFIXES | {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif", ".pgm", ".ppm", ".jp2"}
IMAGE_SUFFIXES |= {".avif", ".heic"}  # Pillow may not read these, but a phone's photo should be named, not passed over
MAX_PIXELS = 1_000_000_000  # decoded in one piece
MAX_TILED_PIXELS = 100_000_000_000  # a tiled TIFF, read a window at a time
MIN_SIDE = 16
RESULTS_MARKER = ".dotcount.jsonl"  # a folder that holds this is our own output, whose overlays are not to be counted
ORIENTATION_TAG = 274

Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below real orthomosaics; ours is checked before decoding


class TiledTiff:
    """A tiled TIFF that decodes only the windows asked of it: `image[y0:y1, x0:x1]`."""

    def __init__(self, path: Path, series: Any, index: dict[str, int]) -> None:
        import zarr

        self.path, self.axes, self.index = path, series.axes, index
        self.pixels: Any = zarr.open(series.aszarr(level=0), mode="r")
        self.shape = (series.sizes["height"], series.sizes["width"], 3)
        self.dtype = series.dtype

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        with _naming_damage(self.path):
            return _tiff_window(self.pixels, self.axes, self.index, window)


Raster = np.ndarray | TiledTiff


def find_images(path: PathLike) -> dict[str, Path]:
    """The images in a file or folder, by their path relative to it."""
    path = Path(path)
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    ours = [marker.parent for marker in path.rglob(RESULTS_MARKER)]
    found = {
        unicodedata.normalize("NFC", file.relative_to(path).as_posix()): file
        for file in visible_files(path)
        if file.suffix.lower() in IMAGE_SUFFIXES and not any(file.is_relative_to(out / "overlays") for out in ours)
    }
    if not found:
        raise InputError(f"{path}: no images found (looked for {', '.join(sorted(IMAGE_SUFFIXES))})")
    return found


def open_image(path: PathLike, channel: int | None = None) -> Raster:
    """Read an image; a tiled TIFF stays on disk. `channel` picks one channel or slice, counting from 0."""
    path = Path(path)
    with _naming_damage(path):
        if path.suffix.lower() in TIFF_SUFFIXES and (raster := _open_tiff(path, channel)) is not None:
            return raster
        with Image.open(path) as image:
            _check_size(path, *image.size, MAX_PIXELS)
            if image.format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
                from imagecodecs import png_decode  # Pillow would keep only the upper 8 bits

                return as_image(png_decode(path.read_bytes()), channel, path)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in ("L", "RGB", "I", "F") and not image.has_transparency_data or ";16" in image.mode:
                return as_image(np.asarray(image), channel, path)
            return as_image(np.asarray(image.convert("RGBA")), channel, path)


def read_image(path: PathLike, channel: int | None = None) -> np.ndarray:
    """Read a whole image into memory."""
    image = open_image(path, channel)
    _check_size(path, image.shape[1], image.shape[0], MAX_PIXELS)
    return image[:, :]


def as_image(pixels: np.ndarray, channel: int | None = None, name: object = "image") -> np.ndarray:
    """Make [H,W,3] of a grey, RGB or RGBA array. Transparent parts become white, as in a viewer."""
    pixels = np.asarray(pixels)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.dtype.kind not in "buif" or (pixels.shape[2] > 4 and channel is None):
        raise InputError(f"{name}: shape {pixels.shape} of {pixels.dtype} is not [H,W], [H,W,3] or [H,W,4] numbers")
    if channel is not None and pixels.shape[2] > 1:
        if not 0 <= channel < pixels.shape[2]:
            raise InputError(f"{name}: shape {pixels.shape} has no channel {channel} (the first is 0)")
        pixels = pixels[..., channel : channel + 1]
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    elif pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        opaque = np.iinfo(alpha.dtype).max if alpha.dtype.kind == "u" else max(alpha.max(), 1)
        if alpha.min() < opaque:
            cover = alpha / np.float32(opaque)
            pixels = (pixels * cover + opaque * (1 - cover)).astype(pixels.dtype)
    return pixels if pixels.shape[2] == 3 else np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def image_geometry(path: Path) -> tuple[int, int, int]:
    """Width and height as shown, and the EXIF orientation, from the header alone."""
    with _naming_damage(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                width, height, turn = page.imagewidth, page.imagelength, page.tags.valueof(ORIENTATION_TAG, 1)
        else:
            with Image.open(path) as image:
                # Asking a PNG for EXIF that is not in its header would decode every pixel.
                has_exif = image.format != "PNG" or "exif" in image.info
                (width, height), turn = image.size, image.getexif().get(ORIENTATION_TAG, 1) if has_exif else 1
    return (height, width, int(turn)) if turn in (5, 6, 7, 8) else (width, height, int(turn))


def _open_tiff(path: Path, channel: int | None) -> Raster | None:
    """Scientific and tiled TIFFs. Returns None for the photographic kinds (palette, CMYK, turned) that Pillow shows."""
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page: Any = tiff.pages.first
        if len(tiff.series) > 1 and tiff.series[1].shape == series.shape:  # a stack that was saved page by page
            if channel is None or not 0 <= channel < len(tiff.series):
                raise InputError(f"{path}: a stack of {len(tiff.series)} x {series.shape}; pick one with --channel")
            series, channel = tiff.series[channel], None
        extra = {axis: n for axis, n in zip(series.axes, series.shape) if axis not in "YX" and n > 1}
        colour = page.photometric.name in ("RGB", "YCBCR", "SEPARATED")
        alpha = [sample.name in ("ASSOCALPHA", "UNASSALPHA") for sample in map(tifffile.EXTRASAMPLE, page.extrasamples)]
        ordinary = not extra or (set(extra) == {"S"} and alpha in ([], [True]) and (colour or alpha))
        picked = [axis for axis in extra if axis != "S" or len(extra) == 1]
        index = dict.fromkeys(set(series.axes) - set(extra) - set("YX"), 0)
        if channel is not None and len(picked) == 1 and 0 <= channel < extra[picked[0]]:
            index[picked[0]] = channel
        elif not ordinary or (channel is not None and extra):
            fix = "pick one with --channel (the first is 0)" if len(picked) == 1 else "save one plane of it"
            raise InputError(f"{path}: shape {series.shape} (axes {series.axes}) is not one grey or RGB image; {fix}")
        shown = page.photometric.name in ("MINISBLACK", "RGB") or page.compression.name == "JPEG"
        if ordinary and (not shown or page.tags.valueof(ORIENTATION_TAG, 1) != 1):
            return None
        _check_size(path, page.imagewidth, page.imagelength, MAX_TILED_PIXELS if page.is_tiled else MAX_PIXELS)
        if max(np.add(page.dataoffsets, page.databytecounts, dtype=np.int64)) > tiff.filehandle.size:
            raise OSError("the file ends before its pixels do")
        if page.is_tiled:
            return TiledTiff(path, series, index)
        return _tiff_window(series.asarray(), series.axes, index, (slice(None), slice(None)))


def _tiff_window(pixels: Any, axes: str, index: dict[str, int], window: tuple[slice, slice]) -> np.ndarray:
    chosen = {"Y": window[0], "X": window[1], **index}
    part = pixels[tuple(chosen.get(axis, slice(None)) for axis in axes)]
    left = [axis for axis in axes if axis not in index]
    return as_image(np.moveaxis(part, left.index("S"), -1) if "S" in left else part)


def _check_size(path: PathLike, width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise InputError(
            f"{path}: {width} x {height} is over the limit of {limit:,} pixels "
            f"({MAX_PIXELS:,} in memory; {MAX_TILED_PIXELS:,} when counting a tiled TIFF)"
        )


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # every decoder has errors of its own
        raise InputError(
            f"{path}: the file is truncated or damaged, or is no image that can be read ({error})"
        ) from error
