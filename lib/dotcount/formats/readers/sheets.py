"""What the columns of a table mean: our own CSV, and those of napari, ImageJ, DotDotGoose, DeepForest and HerdNet."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.errors import InputError
from dotcount.formats.readers import imagej
from dotcount.formats.readers.lines import read_lines
from dotcount.formats.readers.marks import Marks, NothingFinished, UnknownFormat, read_text
from dotcount.formats.readers.progress import finished_marks, read_progress
from dotcount.formats.readers.table import BOX, CLASS, DOT, GROUP, NAPARI, Table, find_table
from dotcount.formats.spreadsheet import unguard

SIZE = (("width", "w", "boxwidth", "bboxwidth"), ("height", "h", "boxheight", "bboxheight"))
IMAGE_SIZE = (("imagewidth", "imgwidth"), ("imageheight", "imgheight"))
SIZE_ROUNDING_PX = 2
# Columns that change what a row means unless they hold one of these values, or nothing.
HARMLESS_VALUES = {
    ("count", "counts", "quantity"): r"1([.,]0+)?",
    ("unit", "units"): r"px|pixels?",
    ("ignore", "ignored", "exclude", "excluded", "deleted", "iscrowd"): r"0([.,]0+)?|false|no",
    ("x3", "y3"): "",
}
# Columns that set the rows of one image apart, so that adding them up would count an object more than once.
PLANES = ("z", "t", "slice", "frame", "plane", "page", "timepoint", "channel")
SOURCES = ("folder", "directory", "annotator", "observer", "rater", "user")


def read_sheet(path: Path) -> Iterator[Marks]:
    text = read_text(path)
    table = find_table(path, text)
    if table is None and path.suffix.lower() == ".txt":
        yield read_lines(path, text)
    elif table is None:
        raise UnknownFormat(path, "no row has the headings x and y")
    elif imagej.wrote(table):
        marks, images = imagej.read_results(table), imagej.image_names(table)
        _check_other_columns(table.without(*imagej.OWN_COLUMNS), marks, images)
        yield from _by_image(table, marks, images)
    else:
        yield from _read_other(table)


def _read_other(table: Table) -> Iterator[Marks]:
    image_column = table.image_column()
    images = None if image_column is None else table.text(image_column)
    marks = _read_coordinates(table)
    _check_other_columns(table, marks, images)
    class_column = table.column(*CLASS)
    if class_column is not None and class_column != image_column:
        names = table.text(class_column)
        marks.classes = names.map({name: unguard(name) for name in names.unique()}).to_numpy()
    image_sizes = _image_sizes(table, marks)
    for part in _by_image(table, marks, images):
        if image_sizes is not None and part.lines is not None and len(part.lines):
            part.size = tuple(image_sizes.loc[part.lines[0]])
        yield part


def _read_coordinates(table: Table) -> Marks:
    """One object for each row, NaN for a row that has none."""
    if table.column("axis2", "shapetype") is not None:
        raise InputError(f"{table.path}: this napari layer is not 2-D points; label one plane with a points layer")
    from_dotdotgoose = _dotdotgoose_wrote(table)
    dot_columns, box_columns = table.columns(DOT), table.columns(BOX)
    if not dot_columns and not box_columns:  # napari counts from the middle of the first pixel
        return Marks(None, table.coordinates(table.columns(NAPARI)) + 0.5, frame="stored")
    boxes = table.coordinates(box_columns) if box_columns else None
    if boxes is not None and not dot_columns:
        boxes[(boxes == 0).all(axis=1)] = np.nan  # DeepForest's row for an empty image
        return Marks(None, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes=boxes)
    marks = Marks(None, table.coordinates(dot_columns), boxes=boxes, frame="stored" if from_dotdotgoose else "shown")
    if "X" in table.headings:  # as ImageJ spells it, so this may be its table, tidied
        marks.units = "likely pixels"
        if table.image_column() is None or imagej.has_measurements(table):
            marks.frame = "unknown"
    return marks


def _dotdotgoose_wrote(table: Table) -> bool:
    """Whether this is DotDotGoose's table of points. Its table of counts has an x and a y too, and is refused."""
    headings = [heading.lower() for heading in table.headings]
    if headings[:2] != ["survey id", "image"] or headings[2] == "x":
        return False
    if headings[2] != "class":
        raise InputError(
            f"{table.path}: this is DotDotGoose's table of counts, whose x and y are the place where the photo was "
            "taken; give the .pnt file"
        )
    return True


def _check_other_columns(table: Table, marks: Marks, images: pd.Series | None) -> None:
    """Refuse a column that is not read, but would change what the rows mean."""
    if marks.boxes is None and (size := table.columns(SIZE)):
        raise InputError(
            f"{table.path}: beside {table.headings[size[0]]} and {table.headings[size[1]]}, x and y may be a box's "
            "corner or its middle; give boxes as x1,y1,x2,y2, or only their middles as x,y"
        )
    has_dot = ~np.isnan(marks.points[:, 0])
    for names, harmless in HARMLESS_VALUES.items():
        if (column := table.column(*names)) is not None:
            cells = table.text(column)[has_dot]
            odd = cells[(cells != "") & ~cells.str.fullmatch(harmless, case=False)]
            if len(odd):
                raise table.error(
                    odd.index[0],
                    f"'{odd.iloc[0]}' in column {table.headings[column]} may change what the row means; "
                    "if every row is one object, in pixels, delete the column",
                )
    for name in PLANES + SOURCES:
        if (column := table.column(name)) is not None:
            rows = pd.DataFrame({"image": "" if images is None else images, "value": table.text(column)})
            kinds = rows[has_dot].drop_duplicates()
            if (second := kinds.duplicated("image")).any():
                raise table.error(
                    second.idxmax(),
                    f"the dots of one image differ in column {table.headings[column]}; keep the rows of one "
                    f"{name}, or delete the column to count them all together",
                )


def _image_sizes(table: Table, marks: Marks) -> pd.DataFrame | None:
    """The image's size on each line. Beside boxes, a width and a height that are not the box's are the image's."""
    if columns := table.columns(IMAGE_SIZE):
        return pd.DataFrame(table.coordinates(columns), table.cells.index)
    if marks.boxes is None or not (columns := table.columns(SIZE)):
        return None
    sizes = table.coordinates(columns)
    if (np.abs(marks.boxes[:, 2:] - marks.boxes[:, :2] - sizes) > SIZE_ROUNDING_PX).any():
        return pd.DataFrame(sizes, table.cells.index)
    return None


def _by_image(table: Table, marks: Marks, images: pd.Series | None) -> Iterator[Marks]:
    """Split the rows by image. A row with a name and no dot labels its image as empty."""
    marks = replace(marks, lines=table.cells.index.to_numpy())
    has_dot = ~np.isnan(marks.points[:, 0])
    if images is None:
        yield marks.select(has_dot)
        return
    if (nameless := (images == "") & has_dot).any():
        raise table.error(nameless.idxmax(), "a dot with no image name")
    progress, group_column = read_progress(table), table.column(*GROUP)
    groups = None if group_column is None else table.text(group_column).to_numpy()
    finished = 0
    for name, rows in images.groupby(images, sort=False).indices.items():
        of_image: Marks | None = replace(marks.select(rows[has_dot[rows]]), image=unguard(str(name)))
        if of_image and progress is not None:
            of_image = finished_marks(table, of_image, progress.iloc[rows])
        if of_image and name:
            named = set() if groups is None else set(groups[rows]) - {""}
            finished += 1
            yield replace(of_image, group=named.pop() if len(named) == 1 else "")  # several are groups of objects
    if progress is not None and not finished:
        raise NothingFinished(f"{table.path}: no image or part is finished yet; mark those that are fully labelled")
