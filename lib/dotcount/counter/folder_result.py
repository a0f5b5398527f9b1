"""A counted folder, as Python and a notebook see it."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dotcount.counter.result import picture_html
from dotcount.counter.results_folder import file_named_after
from dotcount.counter.tables import REGIONS_TABLE
from dotcount.formats.spreadsheet import read_csv

GALLERY_PX = 1000


@dataclass(frozen=True)
class FolderResult:
    folder: Path
    failed: dict[str, str]  # images that could not be counted, and why

    def to_dataframe(self) -> pd.DataFrame:
        """One row per counted image."""
        return read_csv(self.folder / "counts.csv").astype({"note": "string"}).fillna({"note": ""})

    def objects(self) -> pd.DataFrame:
        return read_csv(self.folder / "objects.csv")

    def regions(self) -> pd.DataFrame:
        """One row per image and region, if they have names or each image has its own."""
        return read_csv(self.folder / REGIONS_TABLE)

    def overlays(self, number: int = 4) -> "Gallery":
        """Some of the overlays for a notebook: those with a note first, then from few objects to many."""
        counts = self.to_dataframe().sort_values("count")
        spread = counts.iloc[np.linspace(0, len(counts) - 1, min(number, len(counts))).round().astype(int)]
        noted = counts[counts.note != ""].head(max(number // 2, 1))
        chosen = pd.concat([noted, spread]).drop_duplicates("image").head(number)
        paths = [file_named_after(name, self.folder / "overlays", ".jpg") for name in chosen.image]
        captions = (chosen.image + " " + chosen.note).str.strip()
        return Gallery({caption: path for caption, path in zip(captions, paths) if path.exists()})

    def _repr_html_(self) -> str:
        problems = "".join(f"<p>Not counted: {escape(why)}</p>" for why in self.failed.values())
        return self.to_dataframe().to_html(index=False, max_rows=20) + problems


@dataclass(frozen=True)
class Gallery:
    pictures: dict[str, Path]  # by their captions

    def _repr_html_(self) -> str:
        figures = []
        for caption, path in self.pictures.items():
            with Image.open(path) as picture:
                picture.thumbnail((GALLERY_PX, GALLERY_PX))
                figures.append(f"<div>{picture_html(picture, caption)}<p>{escape(caption)}</p></div>")
        return f'<div style="display: grid; grid-template-columns: 1fr 1fr; gap: 8px">{"".join(figures)}</div>'
