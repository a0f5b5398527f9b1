"""EXIF orientations: from an image as it is stored to the image as a viewer shows it."""

import numpy as np

# Each orientation exchanges the axes or not, and then mirrors x, y, both or neither.
TURNED = range(2, 9)
EXCHANGES_AXES = (5, 6, 7, 8)
MIRRORS_X = (2, 3, 6, 7)
MIRRORS_Y = (3, 4, 7, 8)


def show_points(points: np.ndarray, orientation: int, shown_size: np.ndarray) -> np.ndarray:
    if orientation in EXCHANGES_AXES:
        points = points[:, ::-1]
    return np.where([orientation in MIRRORS_X, orientation in MIRRORS_Y], shown_size - points, points)


def stored_points(points: np.ndarray, orientation: int, shown_size: np.ndarray) -> np.ndarray:
    """The inverse of `show_points`."""
    points = np.where([orientation in MIRRORS_X, orientation in MIRRORS_Y], shown_size - points, points)
    return points[:, ::-1] if orientation in EXCHANGES_AXES else points


def show_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in EXCHANGES_AXES:
        pixels = pixels.swapaxes(0, 1)
    if orientation in MIRRORS_X:
        pixels = pixels[:, ::-1]
    if orientation in MIRRORS_Y:
        pixels = pixels[::-1]
    return pixels
