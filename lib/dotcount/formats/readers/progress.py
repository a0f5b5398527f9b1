"""The two columns by which a table of dots says how far its labelling has come. The notebook's widget writes them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dotcount.formats.readers.marks import Marks
from dotcount.formats.readers.table import Table

YES, NO, SUGGESTED = "yes", "no", "suggested"  # a label; one that is not to be trained on yet; a model's dot
SPELLINGS = {"": YES, "yes": YES, "true": YES, "1": YES, "no": NO, "false": NO, "0": NO, "suggested": SUGGESTED}


def read_progress(table: Table) -> pd.DataFrame | None:
    """For each row, `finished` as one of the three values, and `part` as a rectangle or None."""
    finished, part = table.column("finished"), table.column("finishedpart")
    if finished is None and part is None:
        return None
    blank = pd.Series("", table.cells.index)
    cells = blank if finished is None else table.text(finished)
    rows = pd.DataFrame({"finished": cells.str.lower().map(SPELLINGS), "part": None})
    if (unknown := rows.finished.isna()).any():
        raise table.error(unknown.idxmax(), f"'{cells[unknown].iloc[0]}' in the column finished is not yes or no")
    parts = blank if part is None else table.text(part)
    for line, text in parts[parts != ""].items():
        corners = pd.to_numeric(pd.Series(text.split()), errors="coerce").to_numpy(float)
        if len(corners) != 4 or not np.isfinite(corners).all() or not (corners[:2] < corners[2:]).all():
            raise table.error(line, f"the finished part '{text}' is not x1 y1 x2 y2")
        rows.at[line, "part"] = corners
    return rows


def finished_marks(table: Table, marks: Marks, progress: pd.DataFrame) -> Marks | None:
    """What is finished of one image, whose rows `progress` holds; None if nothing is."""
    if parts := progress.part.dropna().tolist():
        dots = marks.select(progress.finished[marks.lines].to_numpy() != SUGGESTED)
        return replace(dots.select(in_parts(dots.points, np.array(parts))), parts=np.array(parts))
    is_finished = progress.finished == YES
    if is_finished.any() and not is_finished.all():
        raise table.error(is_finished.idxmin(), "this row is not finished, but others of its image are; make all agree")
    return marks if is_finished.all() else None


def in_parts(points: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Which points [K,2] lie in any of the rectangles [P,4]."""
    inside = (points[:, None] >= parts[:, :2]) & (points[:, None] <= parts[:, 2:])
    return np.asarray(np.any(np.all(inside, axis=2), axis=1))
