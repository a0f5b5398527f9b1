"""Drawing on a copy of an image: marks, a region's outline and a legend, in colours that stand out from it."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from dotcount.errors import InputError, first_few
from dotcount.formats.images import open_image
from dotcount.formats.labels import Labels
from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster, pieces, shown
from dotcount.formats.regions import Polygons, Region

OVERLAY_SIDE = 4096  # larger images are shown reduced
PALETTE = ("#ffff00", "#00ffff", "#ff00ff", "#00ff00", "#ff2000", "#0040ff", "#ff9000", "#ff90d0", "#9000ff", "#00a060")
LUMA = np.array([0.3, 0.59, 0.11])
CLOSEST_SHARE = 0.05  # a colour stands out as far as it lies from the nearest share of an image's pixels
LEAST_FONT_PX, FONTS_PER_SIDE = 10, 55
LEAST_SHOWN_PX = 400  # a smaller picture of labels is enlarged
LONGEST_NAME = 32
MOST_LEGEND_LINES = 13

Entry = tuple[str, str | None]  # a line of the legend, and the colour of its key


def standing_out(pixels: np.ndarray, number: int) -> list[str]:
    """Colours as far as may be from these pixels [N,3], which run from 0 to 1, and from one another."""
    palette = np.array([ImageColor.getrgb(colour) for colour in PALETTE]) / 255

    def distances(others: np.ndarray) -> np.ndarray:
        differences = palette[:, None] - others
        return np.sqrt(np.square(differences).mean(2) + np.square(differences @ LUMA))  # thin lines show by lightness

    merits = np.quantile(distances(pixels), CLOSEST_SHARE, axis=1) if len(pixels) else np.ones(len(palette))
    chosen: list[int] = []
    for _ in PALETTE[:number]:
        chosen.append(int(merits.argmax()))
        merits = np.minimum(merits, distances(palette[chosen[-1:]])[:, 0])
        merits[chosen] = -1
    return [PALETTE[chosen[n % len(chosen)]] for n in range(number)]


def picture_of(image: Raster, levels: Levels, factor: int = 1) -> Image.Image:
    """The image in 8 bits, this many times smaller."""
    height, width = image.shape[:2]
    picture = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    for x, y, piece in pieces(image, multiple_of=factor):
        pixels = shown(piece)
        if pixels.dtype != np.uint8:
            pixels = (255 * levels.unit(pixels)).astype(np.uint8)
        picture.paste(Image.fromarray(pixels).reduce(factor), (x // factor, y // factor))
    return picture


class Overlay:
    """An image, at most `side` pixels long, to draw on in the coordinates of the whole one."""

    def __init__(self, image: Raster, levels: Levels, side: int = OVERLAY_SIDE) -> None:
        self.factor = math.ceil(max(image.shape[:2]) / side)
        self.picture, self.levels = picture_of(image, levels, self.factor), levels
        self.pen = ImageDraw.Draw(self.picture, "RGBA")
        self.font_px = max(LEAST_FONT_PX, round(math.sqrt(self.picture.width * self.picture.height) / FONTS_PER_SIDE))
        self.marked = [np.zeros((0, 2))]  # which the legend keeps clear of

    def colours(self, number: int) -> list[str]:
        return standing_out(self.levels.unit(self.levels.sample[::16]), number)

    def boxes(self, boxes: np.ndarray, colour: str) -> None:
        for x1, y1, x2, y2 in (boxes / self.factor).tolist():
            line_px = 2 if min(x2 - x1, y2 - y1) > 40 else 1
            self.pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=colour, width=line_px)
        self.marked.append((boxes[:, :2] + boxes[:, 2:]) / 2 / self.factor)

    def dots(self, points: np.ndarray, colour: str, radius_px: float = 2.5) -> None:
        for point in (points / self.factor).tolist():
            self.pen.circle(point, radius_px, colour, outline="black")
        self.marked.append(points / self.factor)

    def rings(self, points: np.ndarray, colour: str, radius_px: float) -> None:
        for point in (points / self.factor).tolist():
            self.pen.circle(point, max(radius_px / self.factor, 5), outline=colour, width=2)
        self.marked.append(points / self.factor)

    def outline(self, region: Region, caption: str = "") -> None:
        """White on black, which shows on anything and is no object's colour."""
        lines = [
            np.clip(line / self.factor, 0, np.subtract(self.picture.size, 1)) for line in region.outlines(self.factor)
        ]
        line_px = max(self.font_px // 10, 1)
        for colour, width in (("black", line_px + 2), ("white", line_px)):
            for line in lines:
                self.pen.line(line.ravel().tolist(), colour, width)
        if caption and lines:
            corners = max(lines, key=lambda line: np.ptp(line, axis=0).prod())
            place = ((corners[:, 0].min() + corners[:, 0].max()) / 2, corners[:, 1].min() + 3 * line_px)
            self.pen.text(
                place, _short(caption), "white", _font(self.font_px), "ma", stroke_width=2, stroke_fill="black"
            )
            self.marked.append(np.tile(place, (20, 1)))

    def legend(self, entries: Sequence[Entry]) -> None:
        """In the corner that hides fewest marks. An image too small for it gets its first line, or none."""
        font, line_px, pad = _font(self.font_px), round(1.25 * self.font_px), self.font_px // 3
        lines = min(len(entries), MOST_LEGEND_LINES, self.picture.height // (2 * line_px))
        entries = [(_short(text), colour) for text, colour in entries[:lines]]
        widths = [font.getlength(text) + (self.font_px if colour else 0) for text, colour in entries]
        size = np.array([max(widths, default=np.inf), line_px * lines]) + 2 * pad
        if (size > self.picture.size).any():
            return
        marked = np.concatenate(self.marked)
        corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * (self.picture.size - size)
        x, y = min(corners.tolist(), key=lambda at: ((marked >= at) & (marked <= at + size)).all(1).sum())
        self.pen.rectangle((x, y, x + size[0], y + size[1]), (0, 0, 0, 170))
        for n, (text, colour) in enumerate(entries):
            left, middle = x + pad, y + pad + (n + 0.5) * line_px
            if colour:
                self.pen.circle((left + 0.35 * self.font_px, middle), 0.35 * self.font_px, colour)
            self.pen.text((left + (self.font_px if colour else 0), middle), text, "white", font, "lm")


def draw_labels(labels: Labels, image: str | None = None, channel: int | None = None, side: int = 1000) -> Image.Image:
    """One of the images that `read_labels` read, by default the one with most dots, with those dots."""
    image = image or max(labels.marks, key=lambda name: len(labels.marks[name].points))
    if image not in labels.marks:
        raise InputError(f"{image} has no labels; those that have are {first_few(list(labels.marks))}")
    marks, pixels = labels.marks[image], open_image(labels.paths[image], channel)
    overlay, names = Overlay(pixels, Levels.of(pixels), side), labels.counted_classes
    legend: list[Entry] = []
    for name, colour in zip(names or ["dots"], overlay.colours(len(names) or 1)):
        points = marks.points[marks.class_names == name] if names else marks.points
        overlay.dots(points, colour)
        legend.append((f"{name}: {len(points):,}", colour))
    if marks.parts is not None:
        overlay.outline(Polygons(shapely.box(*marks.parts.T), image))
    overlay.legend(legend)
    return ImageOps.scale(overlay.picture, math.ceil(LEAST_SHOWN_PX / max(overlay.picture.size)))


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME // 2] + "…" + text[1 - LONGEST_NAME // 2 :]


@cache
def _font(size_px: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has no accents or Greek. It is found without importing that slow package."""
    package = Path(str(getattr(find_spec("matplotlib"), "origin", ""))).parent
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", size_px)
