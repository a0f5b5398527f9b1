"""Images in memory: [H,W,3] in their own number type, as NumPy masked arrays where some pixels hold no data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dotcount.errors import InputError

MAX_PIXELS = 1_000_000_000  # decoded in one piece
MAX_TILED_PIXELS = 100_000_000_000  # a tiled TIFF, read a window at a time
PIECE_PX = 2048  # the side of the pieces in which a whole image is gone through
USUAL_NO_DATA = (-9999, -32768)  # maps use these, and an array has no tag to say so
LARGEST_VALUE = 1e30  # beyond this lie infinity and the other no-data values of floating-point maps

Window = tuple[slice, slice]  # rows and columns


class Raster(Protocol):
    """An image that gives its pixels a window at a time, `image[y1:y2, x1:x2]`, and may be too large for memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, window: Window, /) -> np.ndarray: ...


@dataclass(frozen=True)
class LazyRaster:
    """A raster whose windows are worked out when they are asked for. `read` gets slices with both ends in range."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[slice, slice], np.ndarray]

    def __getitem__(self, window: Window, /) -> np.ndarray:
        rows, columns = (slice(*span.indices(length)[:2]) for span, length in zip(window, self.shape))
        return self.read(rows, columns)


def cropped(image: Raster, x1: int, y1: int, x2: int, y2: int) -> Raster:
    if isinstance(image, np.ndarray):
        return image[y1:y2, x1:x2]

    def read(rows: slice, columns: slice) -> np.ndarray:
        return image[y1 + rows.start : y1 + rows.stop, x1 + columns.start : x1 + columns.stop]

    return LazyRaster((y2 - y1, x2 - x1, 3), image.dtype, read)


def pieces(image: Raster, multiple_of: int = 1) -> Iterator[tuple[int, int, np.ndarray]]:
    """The whole image, as the x, y and pixels of squares whose side is a multiple of the given number."""
    side = multiple_of * math.ceil(PIECE_PX / multiple_of)
    for y in range(0, image.shape[0], side):
        for x in range(0, image.shape[1], side):
            yield x, y, image[y : y + side, x : x + side]


def overview(image: Raster, step: int) -> np.ndarray:
    """Every `step`-th pixel of every `step`-th row."""
    shape = (math.ceil(image.shape[0] / step), math.ceil(image.shape[1] / step))
    values, absent = np.empty((*shape, 3), image.dtype), np.empty(shape, bool)
    for x, y, piece in pieces(image, multiple_of=step):
        part = piece[::step, ::step]
        place = np.s_[y // step : y // step + part.shape[0], x // step : x // step + part.shape[1]]
        values[place], absent[place] = shown(part), missing(part)
    return with_missing(values, absent)


def shown(pixels: np.ndarray) -> np.ndarray:
    """The plain array, in which transparent pixels are white and others without data are 0."""
    return np.ma.getdata(pixels)


def missing(pixels: np.ndarray) -> np.ndarray:
    """[H,W], true where a pixel holds no data."""
    mask = np.asarray(np.ma.getmask(pixels))
    return mask[..., 0] if mask.ndim else np.zeros(pixels.shape[:-1], bool)


def with_missing(pixels: np.ndarray, absent: np.ndarray) -> np.ndarray:
    if not absent.any():
        return pixels
    return np.ma.MaskedArray(pixels, np.broadcast_to(absent[..., None], pixels.shape))


def as_image(
    pixels: Any,
    channel: int | None = None,
    name: object = "image",
    *,
    has_alpha: bool | None = None,
    no_data: float | None = None,
) -> np.ndarray:
    """Make [H,W,3] of an array of grey or RGB values, perhaps followed by alpha or, after RGB, by a fourth band.

    Pixels that are masked, transparent, NaN or `no_data` come out masked. `has_alpha` is judged from the last
    channel's values unless it is given.
    """
    mask, pixels = np.ma.getmask(pixels), np.asarray(pixels)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.dtype.kind not in "buif" or (pixels.shape[2] > 4 and channel is None):
        raise InputError(f"{name}: shape {pixels.shape} of {pixels.dtype} is not [H,W], [H,W,3] or [H,W,4] numbers")
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    channels = pixels.shape[2]
    if has_alpha is None:
        has_alpha = channels in (2, 4) and channel != channels - 1 and _ends_in_alpha(pixels)
    used = slice(0, 3) if channels >= 3 else slice(0, 1)
    if channel is not None and channels > 1:
        if not 0 <= channel < channels:
            raise InputError(f"{name}: shape {pixels.shape} has no channel {channel} (the first is 0)")
        used = slice(channel, channel + 1)
    elif channels == 2 and not has_alpha:
        raise InputError(f"{name}: the second of its two channels is not alpha; pick one with --channel")

    colours = pixels[..., used]
    absent = _without_data(colours, no_data)
    if mask.ndim:
        absent |= mask.reshape(pixels.shape)[..., used].all(2)
    if absent.any():
        colours = np.where(absent[..., None], colours.dtype.type(0), colours)
    if has_alpha:
        alpha = pixels[..., -1]
        transparent = alpha <= alpha.max(initial=0) / 2
        if transparent.any():
            white = np.iinfo(alpha.dtype).max if alpha.dtype.kind == "u" else max(alpha.max(), 1)
            colours = np.where(transparent[..., None], colours.dtype.type(white), colours)
            absent |= transparent
    if colours.dtype.kind == "f":
        colours = colours.astype(np.float32, copy=False)
    if colours.shape[2] == 1:
        colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
    return with_missing(colours, absent)


def check_size(name: object, width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise InputError(
            f"{name}: {width} x {height} is over the limit of {limit:,} pixels "
            f"({MAX_PIXELS:,} in memory; {MAX_TILED_PIXELS:,} when counting a tiled TIFF)"
        )


def _ends_in_alpha(pixels: np.ndarray) -> bool:
    """Programs tag any fourth band as alpha. True alpha is opaque over most of what it does not hide."""
    last = pixels[..., -1]
    visible = np.count_nonzero(last)
    if not visible:  # an unused band, unless there is no picture beside it either
        return bool((pixels == pixels[:1, :1]).all())
    return bool(np.count_nonzero(last == last.max()) > visible / 2)


def _without_data(colours: np.ndarray, no_data: float | None) -> np.ndarray:
    absent = np.zeros(colours.shape[:2], bool)
    if colours.dtype.kind == "f":
        absent |= ~(np.abs(colours) < np.float32(LARGEST_VALUE)).all(2)  # NaN fails the comparison too
    values = [] if colours.dtype.kind == "u" else list(USUAL_NO_DATA)
    for value in values if no_data is None else [no_data, *values]:
        absent |= (colours == value).all(2)
    return absent
