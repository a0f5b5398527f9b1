"""The one image reader. Every image becomes [H,W,3] in its own number type, the way up that a viewer shows it."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from dotcount.errors import OUT_OF_MEMORY, InputError, first_few, say
from dotcount.files import PathLike, as_path, not_found, visible_files
from dotcount.formats.orientation import EXCHANGES_AXES, show_pixels
from dotcount.formats.pixels import MAX_PIXELS, LazyRaster, Raster, as_image, check_size, missing, shown, with_missing
from dotcount.formats.tiff import ORIENTATION_TAG, open_tiff

TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".qptiff", ".lsm", ".stk"}
IMAGE_SUFFIXES = TIFF_SUFFIXES | {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".gif", ".avif", ".tga"}
IMAGE_SUFFIXES |= {".pnm", ".pbm", ".pgm", ".ppm", ".jp2", ".j2k", ".jpx"}
# Images that cannot be read are listed with the rest, so that each is named instead of passed over.
FOREIGN_SUFFIXES = {
    *(".czi", ".nd2", ".lif", ".lof", ".oib", ".oif", ".oir", ".vsi", ".zvi", ".ims", ".dv", ".ics"),  # microscopes
    *(".dm3", ".dm4", ".mrc", ".dcm", ".nii", ".nrrd", ".fits"),  # other instruments
    *(".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".isyntax"),  # slide scanners
    *(".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),  # cameras
    *(".ecw", ".sid", ".jxl", ".exr", ".psd"),
}
MIN_SIDE = 16
RESULTS_MARKER = ".dotcount.jsonl"  # a folder that holds this is our own output, whose overlays are not to be counted
EVALUATION_MARKER = ".dotcount-evaluation"  # nor is any picture in a folder that holds this
STRIP_PIXELS = 4_000_000  # copied out of Pillow at a time; all at once would take three times the image's memory

Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below real orthomosaics; ours is checked before decoding


def find_images(path: PathLike) -> dict[str, Path]:
    """The images in a file or folder, by their path relative to it."""
    path = as_path(path)
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise not_found(path)
    ours = [marker.parent / "overlays" for marker in path.rglob(RESULTS_MARKER)]
    ours += [marker.parent for marker in path.rglob(EVALUATION_MARKER)]
    files = [file for file in visible_files(path) if not any(map(file.is_relative_to, ours))]
    readable = {file.with_suffix("") for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    found, originals = {}, []
    for file in files:
        name = unicodedata.normalize("NFC", file.relative_to(path).as_posix())
        is_foreign = file.suffix.lower() in FOREIGN_SUFFIXES
        if is_foreign and file.with_suffix("") in readable:
            originals.append(name)
        elif is_foreign or file.suffix.lower() in IMAGE_SUFFIXES:
            found[name] = file
    if originals:
        say(f"Not read, but each has an image of the same name beside it: {first_few(originals)}")
    if not found:
        raise InputError(f"{path}: no images found (looked for {', '.join(sorted(IMAGE_SUFFIXES))})")
    return found


def open_image(path: PathLike, channel: int | None = None) -> Raster:
    """Read an image, with its pixels that hold no data masked. A tiled TIFF stays on disk.

    `channel` picks one channel or slice, counting from 0.
    """
    path = as_path(path)
    with _naming_the_cause(path):
        image = open_tiff(path, channel) if path.suffix.lower() in TIFF_SUFFIXES else None
        if image is None:
            return _read_with_pillow(path, channel)
    if isinstance(image, np.ndarray):
        return image

    def read(rows: slice, columns: slice) -> np.ndarray:
        with _naming_the_cause(path):
            return image[rows, columns]

    return LazyRaster(image.shape, image.dtype, read)


def read_image(path: PathLike, channel: int | None = None) -> np.ndarray:
    """Read a whole image into a plain array, in which transparent parts are white, as in a viewer."""
    image = open_image(path, channel)
    check_size(path, image.shape[1], image.shape[0], MAX_PIXELS)
    return shown(image[:, :])


def image_geometry(path: Path) -> tuple[int, int, int]:
    """Width and height as shown, and the EXIF orientation, from the header alone."""
    with _naming_the_cause(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                width, height, turn = page.imagewidth, page.imagelength, page.tags.valueof(ORIENTATION_TAG, 1)
        else:
            with Image.open(path) as image:
                # Asking a PNG for EXIF that is not in its header would decode every pixel.
                has_exif = image.format != "PNG" or "exif" in image.info
                (width, height), turn = image.size, image.getexif().get(ORIENTATION_TAG, 1) if has_exif else 1
    return (height, width, int(turn)) if turn in EXCHANGES_AXES else (width, height, int(turn))


def _read_with_pillow(path: Path, channel: int | None) -> np.ndarray:
    with Image.open(path) as image:
        width, height = image.size
        check_size(path, width, height, MAX_PIXELS)
        if image.format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
            from imagecodecs import png_decode  # Pillow would keep only the upper 8 bits

            pixels = show_pixels(png_decode(path.read_bytes()), image_geometry(path)[2])
            return as_image(pixels, channel, path, has_alpha=pixels.shape[2] in (2, 4))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("I", "F") or ";16" in image.mode:
            return as_image(np.asarray(image), channel, path, no_data=image.info.get("transparency"))
        return _copy_in_strips(image, channel, path)


def _copy_in_strips(image: Image.Image, channel: int | None, path: Path) -> np.ndarray:
    """An image of 8 bits, in any of Pillow's modes."""
    is_grey = image.mode in ("1", "L", "LA")
    has_alpha = image.has_transparency_data
    mode = ("L" if is_grey else "RGB") + ("A" if has_alpha else "")
    channels = 1 if is_grey or channel is not None else 3
    colours = np.empty((image.height, image.width, channels), np.uint8)
    absent = np.empty((image.height, image.width), bool)
    rows = max(STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height))).convert(mode)
        pixels = as_image(np.asarray(strip), channel, path, has_alpha=has_alpha and channel != len(mode) - 1)
        colours[top : top + rows], absent[top : top + rows] = shown(pixels)[..., :channels], missing(pixels)
    return with_missing(colours if channels == 3 else np.broadcast_to(colours, (*absent.shape, 3)), absent)


@contextmanager
def _naming_the_cause(path: Path) -> Iterator[None]:
    try:
        if path.suffix.lower() in FOREIGN_SUFFIXES:
            raise InputError(f"{path}: {path.suffix} files cannot be read; export it as TIFF or PNG")
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # every decoder has errors of its own
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            raise InputError(f"{path}: {OUT_OF_MEMORY}") from error
        raise InputError(
            f"{path}: the file is truncated or damaged, or is no image that can be read ({error})"
        ) from error
