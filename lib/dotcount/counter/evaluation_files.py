"""An evaluation's plot and overlays, and the folder that they are saved in with its tables."""

import io
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from dotcount.counter.comparison import Comparison
from dotcount.counter.overlay import Overlay
from dotcount.counter.results_folder import file_named_after
from dotcount.errors import InputError, say
from dotcount.files import file_digest, replacing, visible_files, write_text
from dotcount.formats.images import EVALUATION_MARKER, open_image
from dotcount.formats.levels import Levels
from dotcount.formats.spreadsheet import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS, PANELS_ACROSS = 12, 4
LEAST_RING_PX = 6


def counts_plot(compared: Mapping[str, Comparison], trained_on: Collection[str]) -> "Figure":
    """A panel for all objects, and one for each class."""
    from matplotlib.figure import Figure  # slow to import

    class Plot(Figure):
        def _repr_png_(self) -> bytes:
            """A notebook shows a plain figure only once pyplot has drawn one."""
            self.savefig(content := io.BytesIO(), format="png", dpi=90)
            return content.getvalue()

    panels = {"all objects": {name: one.counts for name, one in compared.items()}}
    for image, one in compared.items():
        for name, counts in list(one.by_class.items())[: MOST_PANELS - 1]:
            panels.setdefault(f"class {name}", {})[image] = counts
    across, down = min(len(panels), PANELS_ACROSS), math.ceil(len(panels) / PANELS_ACROSS)
    figure = Plot((3.6 * across + 0.4, 3.8 * down), layout="constrained")
    for n, (title, counts_of) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(down, across, n)
        top = 1.05 * max(np.max(list(counts_of.values())), 1)
        ax.plot([0, top], [0, top], color="0.6", linewidth=1, zorder=0, label="no error")
        for label, is_seen, fill in (("an image", False, "#0173b2"), ("a training image", True, "none")):
            if points := [counts[::-1] for image, counts in counts_of.items() if (image in trained_on) == is_seen]:
                x, y = zip(*points)
                ax.scatter(x, y, s=24, facecolors=fill, edgecolors="#0173b2", alpha=0.8, label=label, clip_on=False)
        ax.set(xlabel="labelled", ylabel="counted", xlim=(0, top), ylim=(0, top), aspect=1)
        ax.set_title(title, parse_math=False)
    figure.axes[0].legend(loc="upper left", frameon=False, fontsize="small")
    return figure


def errors_overlay(one: Comparison, matches: np.ndarray, radius_px: float, channel: int | None) -> Image.Image:
    """`matches` holds the index of the true object of each one found, or -1."""
    assert one.found is not None and one.true is not None
    image = open_image(one.path, channel)
    overlay, is_hit = Overlay(image, Levels.of(image)), matches >= 0
    missed = np.setdiff1d(np.arange(len(one.true)), matches)
    errors = {"missed": one.true.points[missed], "false alarms": one.found.points[~is_hit]}
    if one.by_class:
        hit = one.found[is_hit]
        errors["wrong class"] = hit.points[hit.classes != one.true.classes[matches[is_hit]]]
    overlay.dots(one.found.points[is_hit], "white", radius_px=2)
    legend: list[tuple[str, str | None]] = [(f"found: {is_hit.sum():,}", "white")]
    for (name, points), colour in zip(errors.items(), ("#ff2000", "#00ffff", "#ffff00")):
        overlay.rings(points, colour, max(radius_px, LEAST_RING_PX))
        legend.append((f"{name}: {len(points):,}", colour))
    for region in one.outlines:
        overlay.outline(region)
    overlay.legend(legend)
    return overlay.picture


def save_evaluation(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    plot: "Figure",
    images: Sequence[str],
    overlay_of: Callable[[str], Image.Image],
) -> None:
    """Replace an earlier evaluation, but no file that has been edited or that someone else put there."""
    marker = folder / EVALUATION_MARKER
    ours = set(json.loads(marker.read_text())) if marker.exists() else set()
    earlier = visible_files(folder)
    if foreign := [file for file in earlier if file_digest(file) not in ours]:
        raise InputError(f"{foreign[0]} is not as dotcount wrote it; move it, or give another folder with --output")
    for file in earlier:
        file.unlink()

    def contents() -> Iterator[tuple[Path, bytes]]:
        yield from ((folder / name, to_csv(table, decimals=2).encode()) for name, table in tables.items() if len(table))
        plot.savefig(content := io.BytesIO(), format="png", dpi=110)
        yield folder / "counts.png", content.getvalue()
        for name in tqdm(images, "overlays", leave=False, delay=2):
            try:
                overlay_of(name).save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
                yield file_named_after(name, folder / "overlays", ".jpg"), content.getvalue()
            except InputError as error:
                say(f"No overlay: {error}")

    digests = []
    try:
        for path, content in contents():
            if path.resolve().is_relative_to(folder.resolve()):  # a name in an edited table may lead anywhere
                with replacing(path) as scratch:
                    scratch.write_bytes(content)
                    digests.append(file_digest(scratch))
    finally:
        write_text(marker, json.dumps(digests))
