"""Labels in rows and columns: plain CSV, spreadsheets, napari, ImageJ, DeepForest, YOLO and bare 'x y' lines."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from dotcount.errors import InputError
from dotcount.formats.readers.marks import Marks, UnknownFormat, read_text
from dotcount.formats.spreadsheet import unguard

HEADINGS = {
    "image": ("image", "imagepath", "imagename", "imagefile", "filename", "file", "img", "photo", "path"),
    "class": ("class", "classname", "label", "category", "species", "type", "counter"),
    **{f"{axis}1": (f"{axis}1", f"{axis}min") for axis in "xy"},
    **{f"{axis}2": (f"{axis}2", f"{axis}max") for axis in "xy"},
    **{axis: (axis, f"{axis}px", f"{axis}pixel", f"{axis}pixels") for axis in "xy"},
    **{name: (name,) for name in ("axis0", "axis1", "axis2", "shapetype", "area", "mean")},
}
DOT, BOX, NAPARI = ["x", "y"], ["x1", "y1", "x2", "y2"], ["axis1", "axis0"]
SPARE_COLUMNS = 8


def read_sheet(path: Path) -> Iterator[Marks]:
    text = read_text(path)
    for line, row in enumerate(text[:100_000].splitlines()[:100], 1):
        for separator in ",;\t| ":
            cells = next(csv.reader([row], delimiter=separator, skipinitialspace=True))
            columns = _find_columns(cells)
            if any(set(needed) <= set(columns) for needed in (DOT, BOX, NAPARI)):
                yield from _read_table(path, text, line, separator, cells, columns)
                return
    if path.suffix.lower() != ".txt":
        raise UnknownFormat(path, "no row has the headings x and y")
    yield _read_bare_lines(path, text)


def _find_columns(cells: list[str]) -> dict[str, list[int]]:
    """For each role, the columns under its likeliest heading."""
    plain = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    headings = {role: next((name for name in names if name in plain), None) for role, names in HEADINGS.items()}
    return {role: [n for n, cell in enumerate(plain) if cell == name] for role, name in headings.items() if name}


def _read_table(
    path: Path, text: str, header: int, separator: str, cells: list[str], columns: dict[str, list[int]]
) -> Iterator[Marks]:
    if twice := [role for role, found in columns.items() if len(found) > 1]:
        raise InputError(f"{path}, line {header}: more than one column is called {cells[columns[twice[0]][0]]}")
    if "axis2" in columns or "shapetype" in columns:
        raise InputError(f"{path}: this napari layer is not 2-D points; label one plane with a points layer")
    table = pd.read_csv(
        io.StringIO("".join(text.split("\n", header)[header:])),
        sep=separator,
        names=range(len(cells) + SPARE_COLUMNS),
        index_col=False,
        dtype={columns[role][0]: str for role in ("image", "class") if role in columns}
        | ({} if separator == "," else dict.fromkeys(range(len(cells)), str)),
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    table.index += header + 1
    if (long := table.iloc[:, len(cells) :].notna().any(axis=1)).any():
        raise InputError(f"{path}, line {long.idxmax()}: more cells than headings; are there decimal commas?")
    table = table[[found[0] for found in columns.values()]].set_axis(list(columns), axis=1)

    imagej = (
        "image" not in columns
        and {"X", "Y"} <= set(cells)
        and bool(not cells[0].strip() or {"area", "mean"} & set(columns))
    )
    if imagej and "Label" in cells:  # the image's title, then perhaps the name of a selection or slice
        table["image"] = table.pop("class").str.split(":").str[0]
    wanted = next(names for names in (DOT, BOX, NAPARI) if set(names) <= set(columns))
    values = _numbers(path, table[wanted], separator)
    if wanted == BOX:
        values[(values == 0).all(1)] = np.nan  # DeepForest's row for an empty image
    blank = np.isnan(values)
    if (partial := blank.any(1) & ~blank.all(1)).any():
        raise InputError(
            f"{path}, line {table.index[partial][0]}: column {wanted[blank[partial][0].argmax()]} is blank"
        )
    boxes = _numbers(path, table[BOX], separator) if set(BOX) <= set(columns) else None
    classes = table["class"].fillna("").str.strip().to_numpy() if "class" in table else None

    groups: dict = {None: np.arange(len(table))}
    if "image" in table:
        if (nameless := table["image"].isna() & ~blank.all(1)).any():
            raise InputError(f"{path}, line {nameless.idxmax()}: a dot with no image name")
        groups = {unguard(str(name).strip()): [] for name in table["image"].dropna().unique()}
        for name, rows in table.groupby("image", sort=False).indices.items():
            groups[unguard(str(name).strip())].append(rows)
        groups = {name: np.concatenate(parts) for name, parts in groups.items()}
    for name, rows in groups.items():
        rows = rows[~blank[rows, 0]]
        points = (values[rows, :2] + values[rows, -2:]) / 2 + (0.5 if wanted == NAPARI else 0)
        yield Marks(
            name,
            points,
            "" if classes is None else classes[rows],
            None if boxes is None else boxes[rows],
            np.asarray(table.index[rows]),
            "imagej" if imagej else "shown",
        )


def _numbers(path: Path, cells: pd.DataFrame, separator: str) -> np.ndarray:
    """Columns of coordinates as floats, NaN where blank."""
    columns = []
    for name, column in cells.items():
        numbers = column
        if column.dtype.kind not in "iuf":
            column = column.dropna().astype(str).str.strip()
            column = column[column != ""]
            marked = column[column.str.contains("," if separator in ",\t" else "[.,]")]
            if 0 < len(marked) < len(column) and marked.str.fullmatch(r"[1-9]\d?[.,]\d{3}").all():
                raise InputError(
                    f"{path}, line {marked.index[0]}: {marked.iloc[0]} in column {name} could be thousands or a "
                    "decimal; save the numbers without a thousands separator"
                )
            # Beside decimal points, a comma can only mark thousands.
            mixed = column.str.contains(".", regex=False).any()
            numbers = pd.to_numeric(column if mixed else column.str.replace(",", "."), errors="coerce")
        if (bad := column.notna() & ~np.isfinite(numbers.astype(float))).any():
            raise InputError(f"{path}, line {bad.idxmax()}: '{column[bad].iloc[0]}' in column {name} is not a number")
        columns.append(numbers.reindex(cells.index).to_numpy(float))
    return np.stack(columns, 1)


def _read_bare_lines(path: Path, text: str) -> Marks:
    """A text file without headings: 'x y', or YOLO's 'class x y width height' or 'class x y x y ...' in fractions."""
    rows = {}
    for line, row in enumerate(text.splitlines(), 1):
        if cells := re.sub("[,;]", " ", row.partition("#")[0]).split():
            try:
                rows[line] = [float(cell) for cell in cells]
            except ValueError:
                if not rows:
                    raise UnknownFormat(path) from None
                raise InputError(f"{path}, line {line}: {row.strip()!r} is not a row of numbers") from None
    lines, lengths = np.array(list(rows)), np.array([len(row) for row in rows.values()])
    if not rows or lengths[0] == 2:
        if (lengths != 2).any():
            raise InputError(f"{path}, line {lines[lengths != 2][0]}: expected two numbers, x and y")
        trancos = any(path.with_name(path.stem + ending).exists() for ending in ("mask.mat", "dots.png"))
        return Marks(None, np.reshape(list(rows.values()), (-1, 2)) - 0.5 * trancos, lines=lines)
    names, shapes = _yolo_names(path.parent), []
    for line, (kind, *numbers) in rows.items():
        if len(numbers) < 4 or len(numbers) % 2 or max(numbers) > 1.5 or kind % 1:
            raise InputError(f"{path}, line {line}: neither 'x y' nor YOLO's 'class x y width height' in fractions")
        pairs = np.reshape(numbers, (-1, 2))
        corners = [pairs[0] - pairs[1] / 2, pairs[0] + pairs[1] / 2] if len(pairs) == 2 else pairs
        shapes.append((names.get(int(kind), int(kind)), corners))
    return Marks.of_shapes(None, shapes, lines=lines, frame="fraction")


def _yolo_names(folder: Path) -> dict[int, str]:
    for place in (folder, *folder.absolute().parents[:2]):
        if (place / "classes.txt").exists():
            return dict(enumerate(read_text(place / "classes.txt").splitlines()))
        if (place / "data.yaml").exists():
            names = yaml.safe_load(read_text(place / "data.yaml")).get("names", {})
            return names if isinstance(names, dict) else dict(enumerate(names))
    return {}
