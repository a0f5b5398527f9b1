"""Where the picture is in an image: not in a margin, and not where there is no data.

A margin is transparent, without data, or of one plain colour. A plain background looks just the same, and must stay.
What tells them apart is the rest of the image: beside a margin it is one or a few large pieces, while on a background
it is many pieces of an object's size.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dotcount.formats.pixels import LazyRaster, Raster, cropped, missing, overview, shown, with_missing

PIECE_IN_OBJECT_SIZES = 3  # the least side of a piece of picture
LEAST_SIDE_PX = 16
MOST_NESTED_MARGINS = 4
MOST_OVERVIEW_CELLS = 4_000_000
LINES_PER_READ = 256
NOISE_SHARE = 0.15  # a margin's noise is below this share of the step from its colour to the picture's
MOST_NOISE_OVER_GRAIN = 12  # a line that strays farther than this many steps between neighbours shows something
FAINT_SHARE = 0.05  # a small margin that differs from the background by less of the picture's contrast can stay
FRINGE_PX = 16  # JPEG and resampling disturb a margin's colour this far from its edge
SLIDE_PIXELS = 2_000_000  # a noisy margin that is not straight is believed only on a large, mostly blank slide
SLIDE_BLANK_SHARE = 0.85

Bounds = tuple[int, int, int, int]  # x1, y1, x2, y2


@dataclass(frozen=True)
class Blank:
    """What a margin might consist of: pixels without data and, if there is a `colour`, those near it."""

    colour: np.ndarray | None = None
    tolerance: float = 0.0

    def distance(self, pixels: np.ndarray) -> np.ndarray:
        assert self.colour is not None
        values = shown(pixels)
        red, green, blue = (np.abs(values[..., n] - self.colour[n]) for n in range(3))
        return np.maximum(np.maximum(red, green), blue)

    def covers(self, pixels: np.ndarray) -> np.ndarray:
        if self.colour is None:
            return missing(pixels)
        return missing(pixels) | (self.distance(pixels) <= self.tolerance)


def without_margins(image: Raster, object_size: float) -> tuple[Raster, tuple[int, int]]:
    """The rectangle that holds the picture, with any margin inside it masked; and the x and y of its corner."""
    if any(missing(side).any() for side in _border(image)) and _is_cut_out(image, object_size):
        return _unmasked(image), (0, 0)
    left = top = 0
    for _ in range(MOST_NESTED_MARGINS):
        found = _find_margin(image, object_size)
        if found is None:
            break
        image, (x1, y1, x2, y2) = found
        image, left, top = cropped(image, x1, y1, x2, y2), left + x1, top + y1
    return image, (left, top)


def overview_step(image: Raster, object_size: float) -> int:
    """The step of an overview that has several cells on each object, if the image is not too large for that."""
    coarsest = math.sqrt(image.shape[0] * image.shape[1] / MOST_OVERVIEW_CELLS)
    return max(round(object_size / 4), math.ceil(coarsest))


def _find_margin(image: Raster, object_size: float) -> tuple[Raster, Bounds] | None:
    """The image with its outermost margin masked if that is not straight, and the bounds of what is left."""
    border, piece_px = _border(image), PIECE_IN_OBJECT_SIZES * object_size
    step, cells = overview_step(image, object_size), None
    whole = (0, 0, image.shape[1], image.shape[0])
    if any(missing(side).all() for side in border):
        bounds = _bounds(image, Blank())
        if bounds is not None and bounds != whole:
            return image, bounds
    for blank in _candidates(border):
        bounds = _bounds(image, blank)
        if bounds is None:
            continue
        if bounds != whole and _is_straight_margin(image, blank, bounds, piece_px):
            return image, bounds
        if blank.tolerance and image.shape[0] * image.shape[1] < SLIDE_PIXELS:
            continue
        cells = overview(image, step) if cells is None else cells
        masked = _mask_irregular_margin(image, blank, cells, step, piece_px)
        if masked is not None:
            return masked, bounds
    return None


def _border(image: Raster, inset: int = 0) -> list[np.ndarray]:
    """The left, top, right and bottom line of pixels [N,3]."""
    right, bottom = image.shape[1] - 1 - inset, image.shape[0] - 1 - inset
    return [
        image[:, inset : inset + 1][:, 0],
        image[inset : inset + 1, :][0],
        image[:, right : right + 1][:, 0],
        image[bottom : bottom + 1, :][0],
    ]


def _candidates(border: list[np.ndarray]) -> Iterator[Blank]:
    """The colours that make long runs on the border, and then the noisy colour of each side."""
    sides = [shown(side)[~missing(side)].astype(np.float32) for side in border]
    line = np.concatenate(sides)
    in_run = np.ones(max(len(line) - LEAST_SIDE_PX, 0), bool)
    for shift in (1, 2, LEAST_SIDE_PX // 2, LEAST_SIDE_PX):
        in_run &= (line[: len(in_run)] == line[shift : shift + len(in_run)]).all(1)
    colours, counts = np.unique(line[: len(in_run)][in_run], axis=0, return_counts=True)
    for index in np.argsort(-counts)[:MOST_NESTED_MARGINS]:
        if counts[index] > 0.02 * len(line):
            yield Blank(colours[index])
    tried: list[Blank] = []
    for side in sides:
        if len(side) >= LEAST_SIDE_PX and not any(blank.covers(side).all() for blank in tried):
            colour = np.median(side, axis=0)
            noise = float(Blank(colour).distance(side).max())
            if 0 < noise < MOST_NOISE_OVER_GRAIN * _grain(side) and noise < NOISE_SHARE * _full_range(border[0].dtype):
                tried.append(Blank(colour, tolerance=2 * noise))
                yield tried[-1]


def _full_range(number_type: np.dtype) -> float:
    return math.inf if number_type.kind == "f" else 2 ** np.iinfo(number_type).bits


def _bounds(image: Raster, blank: Blank) -> Bounds | None:
    """The rectangle round all that is not blank; None if it is too small to count. Reads little but the margin."""
    height, width = image.shape[:2]
    top = _blank_lines(image, blank, axis=0, backward=False)
    if top > height - LEAST_SIDE_PX:
        return None
    bottom = height - _blank_lines(image, blank, axis=0, backward=True)
    band = cropped(image, 0, top, width, bottom)
    left = _blank_lines(band, blank, axis=1, backward=False)
    right = width - _blank_lines(band, blank, axis=1, backward=True)
    return (left, top, right, bottom) if min(right - left, bottom - top) >= LEAST_SIDE_PX else None


def _blank_lines(image: Raster, blank: Blank, *, axis: int, backward: bool) -> int:
    """How many rows (axis 0) or columns (axis 1) at one end are wholly blank."""
    length, done = image.shape[axis], 0
    while done < length:
        lines = min(max(done, 1), LINES_PER_READ, length - done)
        span = slice(length - done - lines, length - done) if backward else slice(done, done + lines)
        is_blank = np.asarray(blank.covers(image[:, span] if axis else image[span, :]).all(1 - axis))
        if not is_blank.all():
            return done + int(np.argmin(is_blank[::-1] if backward else is_blank))
        done += lines
    return length


def _is_straight_margin(image: Raster, blank: Blank, bounds: Bounds, piece_px: float) -> bool:
    """A picture starts all along a margin's edge. A background merely ends at its outermost object."""
    x1, y1, x2, y2 = bounds
    if max(x2 - x1, y2 - y1) < piece_px:
        return False
    widths = (x1, y1, image.shape[1] - x2, image.shape[0] - y2)
    for width, edge in zip(widths, _border(cropped(image, *bounds), inset=2)):
        least_step = blank.tolerance / 2 / NOISE_SHARE
        if width < LEAST_SIDE_PX:  # a line or two of a smooth background may be flat by chance
            least_step = max(least_step, 2 * _grain(edge), FAINT_SHARE * blank.distance(edge).max())
        if width and (blank.distance(edge) > least_step).mean() < 0.6:
            return False
    return True


def _grain(line: np.ndarray) -> float:
    """The mean step from one pixel of a line to the next."""
    return float(np.abs(np.diff(shown(line).astype(np.float32), axis=0)).max(1).mean())


def _mask_irregular_margin(image: Raster, blank: Blank, cells: np.ndarray, step: int, piece_px: float) -> Raster | None:
    """The image with the collar of a turned map, the corners of a round field or the glass round tissue masked."""
    covered = blank.covers(cells)
    outside = _joined_to_border(covered)
    margin = outside & ~missing(cells)
    if not margin.any() or (blank.tolerance and outside.mean() < SLIDE_BLANK_SHARE):
        return None
    if _share_in_pieces(~outside, piece_px / step) < 0.8:
        return None
    # The commonest value of a quiet background makes ragged patches, and turns up all over the picture.
    if _share_in_pieces(margin, 2) < 0.6 or (not blank.tolerance and covered[~outside].mean() > 0.05):
        return None
    distances = blank.distance(cells)
    typical, farthest = np.quantile(distances[~outside], [0.5, 0.995])
    if typical < FAINT_SHARE * farthest and outside.mean() < 0.5:
        return None
    near_colour = typical / 4
    # A sky that is burnt out to white fades into the picture, and lies along one side of it.
    beside = ndimage.binary_dilation(margin) & ~outside
    is_abrupt = beside.any() and (distances[beside] < near_colour).mean() < 0.02
    surrounds = np.concatenate([outside[0], outside[-1], outside[:, 0], outside[:, -1]]).mean() > 0.7
    if not (is_abrupt or surrounds):
        return None
    reach = ndimage.maximum_filter(margin, 1 + 2 * math.ceil(FRINGE_PX / step))
    fringe = Blank(blank.colour, max(blank.tolerance, float(near_colour)))

    def read(rows: slice, columns: slice) -> np.ndarray:
        pixels = image[rows, columns]
        within = reach[np.arange(rows.start, rows.stop) // step][:, np.arange(columns.start, columns.stop) // step]
        if not within.any():
            return pixels
        # The pixel beside a resampled edge is part margin.
        absent = ndimage.maximum_filter(within & fringe.covers(pixels), 3)
        return with_missing(shown(pixels), absent | missing(pixels))

    return LazyRaster(image.shape, image.dtype, read)


def _is_cut_out(image: Raster, object_size: float) -> bool:
    """Whether the pixels without data are the background of objects that were cut out."""
    step = overview_step(image, object_size)
    outside = _joined_to_border(missing(overview(image, step)))
    if outside.all() or outside.mean() < 0.5:
        return False
    labels, _ = ndimage.label(~outside)
    areas = np.bincount(labels.ravel())[1:] * step**2
    return bool(areas[areas >= (PIECE_IN_OBJECT_SIZES * object_size) ** 2].sum() < areas.sum() / 2)


def _unmasked(image: Raster) -> Raster:
    if isinstance(image, np.ndarray):
        return shown(image)
    return LazyRaster(image.shape, image.dtype, lambda rows, columns: shown(image[rows, columns]))


def _joined_to_border(cells: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(np.pad(cells, 1, constant_values=True))
    return labels[1:-1, 1:-1] == labels[0, 0]


def _share_in_pieces(cells: np.ndarray, side: float) -> float:
    """The share of the true cells that lie in a true square of this side."""
    square = 2 * math.ceil(side / 2) + 1
    kept = ndimage.maximum_filter(ndimage.minimum_filter(cells, square), square)
    return kept.sum() / max(cells.sum(), 1)
