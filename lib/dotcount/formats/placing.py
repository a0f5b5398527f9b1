"""Putting marks on their image. A reader declares their slice, frame and units; here they are settled and applied."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from dotcount.errors import InputError
from dotcount.formats.images import TIFF_SUFFIXES, image_geometry
from dotcount.formats.orientation import EXCHANGES_AXES, TURNED, show_points
from dotcount.formats.readers.imagej import calibration
from dotcount.formats.readers.marks import Marks

SLACK_SHARE, MIN_SLACK_PX = 0.03, 3  # how far outside its image any dot may lie
STRAY_SHARE, DOTS_PER_STRAY = 0.25, 200  # how far a slip of the hand may, and how rare it must be
MAX_ROUNDING_PX = 1
IMAGEJ_DECIMALS = 3  # its default
UNLIKELY = 1e-4  # a chance so small that the units are a likelier cause
MEASURE_IN_PIXELS = "in ImageJ, remove the scale (Analyze > Set Scale) and measure again"
IF_PIXELS = "if they are pixels, head the columns X_px and Y_px"


def place(marks: Marks, file: Path, image: Path, name: str, channel: int | None) -> Marks:
    """The marks of `file` that are on the chosen slice of `image`, in its pixels as shown. `name` is for messages."""
    width, height, orientation = image_geometry(image)
    size = np.array([width, height])
    stored_size = size[::-1] if orientation in EXCHANGES_AXES else size
    marks = _on_slice(marks, file, image, name, channel)
    is_stored = _is_stored(marks, file, name, orientation, size, stored_size)
    scale, origin = _scale_and_origin(marks, file, image, name, stored_size if is_stored else size)

    def convert(points: np.ndarray, shift_px: np.ndarray | None = None) -> np.ndarray:
        points = points * scale + origin
        if shift_px is not None:
            points += shift_px[:, None]
        return show_points(points, orientation, size) if is_stored else points

    points = inside_image(convert(marks.points, marks.shift_px), size, name, lambda index: marks.where(file, index))
    boxes = marks.boxes
    if boxes is not None:
        corners = convert(boxes.reshape(-1, 2)).reshape(-1, 2, 2)
        boxes = np.sort(corners, axis=1).reshape(-1, 4)
    return replace(
        marks, points=points, boxes=boxes, frame="shown", units="pixels", shift_px=None, size=(width, height)
    )


def inside_image(points: np.ndarray, size: np.ndarray, name: str, where: Callable[[int], str]) -> np.ndarray:
    """Dots slightly outside their image move to its border. Those farther out are refused."""
    if _fit(points, size):
        return np.clip(points, 0, size)
    outside = _outside(points, size, SLACK_SHARE)
    x, y = points[outside][0]
    swapped = ((points >= 0) & (points <= size[::-1] + 1)).all()
    cause = "x and y seem to be swapped" if swapped else "were they made on another image, or in other units?"
    raise InputError(
        f"{where(int(outside.argmax()))}: {outside.sum()} of {len(points)} dots fall outside {name} "
        f"({size[0]} x {size[1]}), the first at ({x:g}, {y:g}); {cause}"
    )


def _fit(points: np.ndarray, size: np.ndarray) -> bool:
    strays = points[_outside(points, size, SLACK_SHARE)]
    return len(strays) <= len(points) // DOTS_PER_STRAY and not _outside(strays, size, STRAY_SHARE).any()


def _outside(points: np.ndarray, size: np.ndarray, share: float) -> np.ndarray:
    slack = np.maximum(share * size, MIN_SLACK_PX)
    return ~((points >= -slack) & (points <= size + slack)).all(axis=1)  # NaN is outside too


def _on_slice(marks: Marks, file: Path, image: Path, name: str, channel: int | None) -> Marks:
    if marks.slices is None or not len(marks.slices):
        return marks
    used = np.unique(marks.slices)
    is_stack = _is_stack(image)
    if is_stack and channel is not None:
        if channel not in used:
            raise InputError(
                f"{file}: --channel {channel} is slice {channel + 1} of {name}, which has no dots; "
                f"slice {used[0] + 1} (--channel {used[0]}) has"
            )
        return marks.select(marks.slices == channel)
    if len(used) > 1:
        fix = "pick one with --channel (the first is 0)" if is_stack else "keep those of one"
        raise InputError(f"{file}: the dots of {name} lie on {len(used)} slices, frames or channels; {fix}")
    return marks


def _is_stack(image: Path) -> bool:
    """Whether an image has planes in depth or time. Its channels all show the same objects, so do not count."""
    if image.suffix.lower() not in TIFF_SUFFIXES:
        return False
    with tifffile.TiffFile(image) as tiff:
        first, *others = tiff.series
        saved_page_by_page = bool(others) and others[0].shape == first.shape
        return saved_page_by_page or any(axis not in "YXSC" and n > 1 for axis, n in zip(first.axes, first.shape))


def _is_stored(
    marks: Marks, file: Path, name: str, orientation: int, size: np.ndarray, stored_size: np.ndarray
) -> bool:
    """Whether the coordinates are those of the image before its EXIF turn."""
    believed = _believed_size(marks, file)
    if believed is not None and believed not in (size.tolist(), stored_size.tolist()):
        raise InputError(f"{file}: made for {believed[0]} x {believed[1]} pixels, but {name} is {size[0]} x {size[1]}")
    if orientation not in TURNED or marks.frame == "shown" or not len(marks.points):
        return False
    if marks.frame == "stored":
        return True
    if believed is not None and (size != stored_size).any():
        return believed == stored_size.tolist()
    if marks.frame == "likely shown":
        return False
    fit_stored = _fit(marks.points, stored_size)
    if fit_stored and _fit(marks.points, size):
        raise InputError(
            f"{file}: {name} is turned by its EXIF tag, and the file does not say whether the dots were placed before "
            "or after the turn; if before, as in ImageJ, remove the tag; if after, give them as a CSV with image,x,y"
        )
    return fit_stored


def _believed_size(marks: Marks, file: Path) -> list[int] | None:
    try:
        size = np.array([side or 0 for side in marks.size or (0, 0)], float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{file}: the image's size, {marks.size}, is not two numbers") from error
    return size.round().astype(int).tolist() if (size > 0).all() else None


def _scale_and_origin(
    marks: Marks, file: Path, image: Path, name: str, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels are the file's coordinates times the scale, plus the origin."""
    unchanged = np.ones(2), np.zeros(2)
    if marks.units == "fractions":
        return size, np.zeros(2)
    if marks.units == "pixels" or not len(marks.points):
        return unchanged
    scale_and_origin = calibration(image)
    if scale_and_origin is not None and _is_calibrated(marks, file, name, size, *scale_and_origin):
        _check_decimals(marks.points, scale_and_origin[0], file)
        return scale_and_origin
    if marks.units == "calibrated":
        raise InputError(
            f"{file}: the decimals in its column Area show that it is in calibrated units, whose scale {name} does "
            f"not store; {MEASURE_IN_PIXELS}; {IF_PIXELS}"
        )
    if marks.units == "likely calibrated" and not _whole(marks.points) and _fill_only_a_corner(marks.points, size):
        raise InputError(
            f"{file}: the dots fill only a corner of {name}, so seem to be in calibrated units whose scale it does "
            f"not store; {MEASURE_IN_PIXELS}; {IF_PIXELS}"
        )
    return unchanged


def _is_calibrated(
    marks: Marks, file: Path, name: str, size: np.ndarray, scale: np.ndarray, origin: np.ndarray
) -> bool:
    """On a calibrated image. If the dots fit it in both units, the likely ones must also spread them wider."""
    if marks.units == "calibrated":
        return True
    if not _fit(marks.points * scale + origin, size):
        return False
    fit_as_pixels, wider_if_calibrated = _fit(marks.points, size), abs(scale.prod()) >= 1
    if marks.units == "likely pixels" and fit_as_pixels and not wider_if_calibrated:
        return False
    look_like_clicks = len(marks.points) >= 3 and _whole(marks.points)  # as if the scale had been removed
    if marks.units == "likely calibrated" and (not fit_as_pixels or (wider_if_calibrated and not look_like_clicks)):
        return True
    raise InputError(
        f"{file}: {name} is calibrated, at {scale[0]:g} pixels per unit, and the file does not say whether its "
        f"coordinates are pixels or calibrated units; {IF_PIXELS}; if not, {MEASURE_IN_PIXELS}"
    )


def _check_decimals(points: np.ndarray, scale: np.ndarray, file: Path) -> None:
    """Refuse units so large that rounding has moved the dots. ImageJ writes tiny numbers with an exponent."""
    rounded = points[np.abs(points) >= 10**-IMAGEJ_DECIMALS]
    step_px = np.abs(scale).max() * 10**-IMAGEJ_DECIMALS
    if len(rounded) and _whole(rounded * 10**IMAGEJ_DECIMALS) and step_px / 2 > MAX_ROUNDING_PX:
        raise InputError(
            f"{file}: {IMAGEJ_DECIMALS} decimals of its unit are steps of {step_px:.0f} pixels; save more decimals "
            f"(Analyze > Set Measurements) or, {MEASURE_IN_PIXELS}"
        )


def _fill_only_a_corner(points: np.ndarray, size: np.ndarray) -> bool:
    reach = (points / size).max()
    chance_if_scattered = abs(reach) ** points.size if reach < 0.5 else 1
    return bool(chance_if_scattered < UNLIKELY)


def _whole(numbers: np.ndarray) -> bool:
    return np.allclose(numbers, numbers.round(), rtol=0, atol=1e-6)
