"""One small reader per label format, chosen by the file's ending and then by what is in it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES
from dotcount.formats.readers.arrays import read_dot_mask, read_mat
from dotcount.formats.readers.marks import Marks, UnknownFormat
from dotcount.formats.readers.sheets import read_sheet
from dotcount.formats.readers.tools import read_json, read_xml

MAX_LABEL_BYTES = 1_000_000_000
READERS: dict[str, Callable[[Path], Iterator[Marks]]] = {
    ".csv": read_sheet,
    ".tsv": read_sheet,
    ".txt": read_sheet,
    ".json": read_json,
    ".geojson": read_json,
    ".pnt": read_json,
    ".xml": read_xml,
    ".mat": read_mat,
}


def read_marks(path: Path) -> list[Marks]:
    suffix = path.suffix.lower()
    if suffix == ".roi" or path.name == "RoiSet.zip":
        raise UnknownFormat(path, "ImageJ's ROI files are not read; open it there, Measure, and save the results")
    if suffix not in READERS and suffix not in IMAGE_SUFFIXES:
        raise UnknownFormat(path)
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_LABEL_BYTES:,} bytes for a label file")
    try:
        return list(READERS.get(suffix, read_dot_mask)(path))
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path}: an entry lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError, ParseError) as error:
        raise InputError(f"{path}: damaged or incomplete ({str(error).strip()})") from error
